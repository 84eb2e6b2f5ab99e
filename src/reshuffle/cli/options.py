"""This module declares the arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

SCHEDULE_HELP = "A step size, or a name with arguments, such as polynomial:0.1,power=0.5."
Text = str | None
Texts = list[str] | None


def takes(value: str, meaning: str) -> Any:
    return Option(metavar=value, help=meaning)


def count(meaning: str, least: int = 1) -> Any:
    return Option(metavar="N", help=meaning, min=least)


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, Excel, ARFF or LIBSVM file (plain or compressed), a folder of "
        "them, or the built-in `diabetes`.",
    ),
]
Target = Annotated[
    Text, takes("COLUMN", "What to predict: a name, or a position from 1.  [default: the last]")
]
Task = Annotated[Text, takes("NAME", "regression or classification.  [default: from the target]")]
Drop = Annotated[Texts, takes("COLUMN", "A column to leave out. May be repeated.")]
Categorical = Annotated[Texts, takes("COLUMN", "A column of codes, not amounts. May be repeated.")]
Loss = Annotated[
    Text, takes("NAME", "hinge, poisson, tweedie:1.5, quantile:0.9, ...  [default: by the task]")
]
Seed = Annotated[int, count("The seed of every random choice.", 0)]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
#: What a user may state about a file: the fields of `Hints`.
_READING = {
    "encoding": Annotated[Text, takes("NAME", "The encoding, if not UTF-8, UTF-16 or cp1252.")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ],
    "decimal": Annotated[Text, takes("point|comma", "The decimal mark, where 1,234 is ambiguous.")],
    "date_order": Annotated[Text, takes("day|month", "What comes first in 01/02/2024.")],
    "missing": Annotated[Texts, takes("MARK", "A gap: -200, or COLUMN=-200. May be repeated.")],
    "not_missing": Annotated[Texts, takes("MARK", "A value that looks like such a mark.")],
    "sheet": Annotated[Text, takes("NAME", "The sheet of a workbook.  [default: its only table]")],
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
