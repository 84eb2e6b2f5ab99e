"""`reshuffle predict`."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reshuffle.cli import options, output


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file saved by `reshuffle fit`.")],
    data: options.Data,
    out: Annotated[
        Path | None, Option(metavar="CSV", help="Write here.  [default: standard output]")
    ] = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
) -> None:
    """Predict each row of a file, as CSV. Classifiers add their probabilities."""
    from reshuffle import _files
    from reshuffle.data._formats import Hints
    from reshuffle.data._source import Source
    from reshuffle.model import load

    options.check_outputs([model, data], out=out)
    trained = load(model)
    notes, batches = trained.stream(Source(data, Hints(encoding, header, decimal, date_order)))
    for text in notes:
        output.note(text)
    classes = trained.encoder.classes
    labels = [_inert(label) for label in classes]
    with _files.atomic(out) if out else nullcontext(sys.stdout.buffer) as file:
        file.write(_lines([["prediction", *(_inert(f"probability_{c}") for c in classes)]]))
        for outputs in batches:
            columns = outputs.T.tolist()
            if labels:
                columns.insert(0, [labels[k] for k in outputs.argmax(axis=1).tolist()])
            file.write(_lines(zip(*columns, strict=True)))
        file.flush()


def _inert(text: str) -> str:
    """Text that neither a spreadsheet nor a terminal will act on."""
    text = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", lambda c: output.printable(c[0]), text)
    number = re.fullmatch(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) and not number else text


def _lines(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
