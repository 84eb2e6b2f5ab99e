"""`reshuffle predict` applies a saved model to a file, and writes CSV."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from reshuffle.cli import options, output

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints


@options.reading
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file saved by `reshuffle fit`.")],
    data: options.Data,
    out: Annotated[
        Path | None, Option(metavar="CSV", help="Write here.  [default: standard output]")
    ] = None,
    *,
    hints: "Hints",
) -> None:
    """Predict each row of a file, as CSV. Classifiers add their probabilities."""
    from reshuffle import _files, _inert
    from reshuffle.data.read.source import Source
    from reshuffle.model import load

    _files.check_outputs([model, data], out=out)
    trained = load(model)
    notes, batches = trained.stream(Source(data, hints))
    for text in notes:
        output.note(text)
    classes = trained.encoder.classes
    labels = [_inert.cell(label) for label in classes]
    destination = _files.atomic(out) if out else nullcontext(sys.stdout.buffer)
    with output.standard_output(), destination as file:
        heading = ["prediction", *(_inert.cell(f"probability_{label}") for label in classes)]
        file.write(_inert.csv_lines([heading]))
        for outputs in batches:
            columns = outputs.T.tolist()
            if labels:
                columns.insert(0, [labels[k] for k in outputs.argmax(axis=1).tolist()])
            file.write(_inert.csv_lines(zip(*columns, strict=True)))
        file.flush()
