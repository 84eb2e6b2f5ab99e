"""Arguments and options that several commands share, and the parsing of their values."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from reshuffle.schedules import Schedule

SCHEDULE_HELP = "A step size, or a name with arguments, such as polynomial:0.1,power=0.5."

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, Excel, ARFF or LIBSVM file (plain or compressed), a folder of "
        "them, or the built-in `diabetes`.",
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
Missing = Annotated[
    list[str] | None,
    Option(metavar="MARK", help="What marks a gap: -200, or COLUMN=-200. May be repeated."),
]
NotMissing = Annotated[
    list[str] | None,
    Option(metavar="MARK", help="What looks like such a mark, but is a value. May be repeated."),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet of a workbook.  [default: its only table]")
]
Loss = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The loss, such as hinge, poisson, gamma, tweedie:1.5 or quantile:0.9.  "
        "[default: squared, logistic or multinomial]",
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of every random choice.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def order(name: str) -> str:
    from reshuffle import _checks, orders

    return _checks.one_of("order", name, orders.NAMED)


def method(name: str) -> str:
    from reshuffle import _checks, methods

    return _checks.one_of("method", name, ["auto", *methods.NAMED])


def schedule(text: str, epochs: int | None = None) -> "float | Schedule":
    from reshuffle.schedules import parse

    return parse(text, epochs)
