"""Arguments and options that several commands share, and the parsing of their values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from reshuffle.schedules import Schedule

SCHEDULE_HELP = "A step size, or a name with arguments, such as polynomial:0.1,power=0.5."

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or LIBSVM file (plain or compressed), a folder of them, "
        "or the built-in `diabetes`.",
    ),
]
Target = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The column to predict: a name, or a position from 1.  [default: the last]",
    ),
]
Task = Annotated[
    str | None,
    Option(metavar="NAME", help="regression or classification.  [default: from the target]"),
]
Drop = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
]
Categorical = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN", help="A column whose numbers are codes, not amounts. May be repeated."
    ),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The encoding of a text file.  [default: UTF-8, UTF-16 or cp1252]"),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table has a header.  [default: from the file]"),
]
Decimal = Annotated[
    str | None, Option(metavar="point|comma", help="The decimal mark, where 1,234 is ambiguous.")
]
DateOrder = Annotated[
    str | None, Option(metavar="day|month", help="What comes first, where 01/02/2024 is ambiguous.")
]
Loss = Annotated[
    str | None,
    Option(metavar="NAME", help="The loss.  [default: squared, logistic or multinomial]"),
]
Alpha = Annotated[float, Option(min=0, help="The strength of the L2 penalty.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def check_outputs(inputs: Iterable[str | Path], **outputs: Path | None) -> None:
    """Refuse, before any work, files that cannot be written or that would replace one in use."""
    from reshuffle import _files

    taken = {Path(path).resolve(): "an input" for path in inputs if Path(path).exists()}
    for option, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            same = path.exists() and other.exists() and path.samefile(other)
            if same or path.resolve().is_relative_to(other):
                raise ValueError(f"--{option} {path} would write over or into {role}")
        _files.check_writable(path)
        taken[path.resolve()] = f"the file of --{option}"


def order(name: str) -> str:
    from reshuffle import _checks, orders

    return _checks.one_of("order", name, orders.NAMED)


def method(name: str) -> str:
    from reshuffle import _checks, methods

    return _checks.one_of("method", name, ["auto", *methods.NAMED])


def loss(name: str) -> str:
    from reshuffle import _checks, losses

    return _checks.one_of("loss", name, losses.NAMED)


def schedule(text: str, epochs: int | None = None) -> "float | Schedule":
    """A number, `name`, `name:1,key=2` or `Name(1, key=2)`.

    A schedule that needs the length of the run, and is not given one, takes `epochs`.
    """
    import inspect

    from reshuffle import _checks, schedules

    with suppress(ValueError):
        return float(text)
    kinds: dict[str, type[Schedule]] = {
        _hyphenated(name): getattr(schedules, name)
        for name in schedules.__all__
        if name != "Schedule"
    }
    name, *arguments = re.split(r"[:(,]", text.replace(" ", "").removesuffix(")"))
    kind = _checks.lookup("schedule", _hyphenated(name), kinds)
    pairs = [argument.rpartition("=") for argument in arguments if argument]
    signature = inspect.signature(kind)
    try:
        given = signature.bind_partial(
            *(_value(value) for key, _, value in pairs if not key),
            **{key: _value(value) for key, _, value in pairs if key},
        ).arguments
        if epochs is not None and "epochs" in signature.parameters:
            given.setdefault("epochs", epochs)
        signature.bind(**given)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise ValueError(f"schedule {text!r}: {error}; {name} takes {takes}") from None
    return kind(**given)


def _hyphenated(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name).lower()


def _value(text: str) -> int | float | str:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text.strip("'\"")
