"""This module declares the arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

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
#: What a user may state about a file: the fields of `Hints`.
_READING = {
    "encoding": Annotated[
        str | None,
        Option(
            metavar="NAME", help="The encoding of a text file.  [default: UTF-8, UTF-16 or cp1252]"
        ),
    ],
    "header": Annotated[
        bool | None,
        Option(
            "--header/--no-header", help="Whether a table has a header.  [default: from the file]"
        ),
    ],
    "decimal": Annotated[
        str | None,
        Option(metavar="point|comma", help="The decimal mark, where 1,234 is ambiguous."),
    ],
    "date_order": Annotated[
        str | None,
        Option(metavar="day|month", help="What comes first, where 01/02/2024 is ambiguous."),
    ],
    "missing": Annotated[
        list[str] | None,
        Option(metavar="MARK", help="What marks a gap: -200, or COLUMN=-200. May be repeated."),
    ],
    "not_missing": Annotated[
        list[str] | None,
        Option(
            metavar="MARK", help="What looks like such a mark, but is a value. May be repeated."
        ),
    ],
    "sheet": Annotated[
        str | None,
        Option(metavar="NAME", help="The sheet of a workbook.  [default: its only table]"),
    ],
}


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a file, which reach it together as `hints`."""

    @wraps(command)
    def with_hints(**given: Any) -> None:
        from reshuffle.data.read.source import Hints

        hints = Hints(**{name: given.pop(name) for name in _READING})
        command(**given, hints=hints)

    own = [found for found in signature(command).parameters.values() if found.name != "hints"]
    shared = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _READING.items()
    ]
    vars(with_hints)["__signature__"] = Signature([*own, *shared])
    with_hints.__annotations__ = {found.name: found.annotation for found in [*own, *shared]}
    return with_hints
