"""This module sets up the problem that a command studies: the papers', on a user's data."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from reshuffle.cli import output

if TYPE_CHECKING:
    from reshuffle.data.read.source import Hints
    from reshuffle.orders import OrderLike
    from reshuffle.problems import MLP, Linear

Model = Annotated[
    str,
    Option(metavar="NAME", help="linear, by default with no intercept, or mlp (300-100, ReLU)."),
]
Alpha = Annotated[
    float | None,
    Option(
        min=0,
        metavar="NUMBER",
        help="The strength of the L2 penalty.  [default: 1e-4, but 0 for mlp]",
    ),
]
Intercept = Annotated[bool, Option("--intercept", help="Give a linear model an intercept.")]


def names(given: list[str] | None) -> list[str]:
    """Return the items of a repeated option. Commas part items too, unless they part arguments."""
    parts = ([text] if set(text) & set(":(") else text.split(",") for text in given or ())
    return list(dict.fromkeys(name.strip() for part in parts for name in part))


def order(text: str) -> "OrderLike":
    """Read an order's name, or `window:SIZE` for a shuffle buffer."""
    from reshuffle import _checks
    from reshuffle.orders import NAMED, Window

    name, _, size = text.partition(":")
    if name != "window":
        return _checks.one_of("order", text, NAMED)
    if not size.isdecimal():
        raise ValueError(f"a shuffle buffer needs its size, as in window:1000, not {text!r}")
    return Window(int(size))


def orders(given: list[str] | None, usual: Sequence[str]) -> "dict[str, OrderLike]":
    """Return the orders of a repeated option, by the text that named each."""
    texts = (text.strip() for item in given or usual for text in item.split(","))
    return {text: order(text) for text in texts}


def problem(
    context: Context, hints: "Hints", note: Callable[[str], None] = output.note
) -> "Linear | MLP":
    """Return the problem that the command's options describe.

    By default a linear model has no intercept, which would void the strong convexity of L2.
    """
    from reshuffle.data.dataset import gather
    from reshuffle.data.encode.infer import Roles, describe
    from reshuffle.data.read.source import Source
    from reshuffle.model.recipe import Recipe

    given = context.params
    source = Source(given["data"], hints)
    roles = Roles(given["target"], given["task"], given["drop"] or (), given["categorical"] or ())
    usual = 0.0 if given["model"] == "mlp" else 1e-4
    alpha = usual if given["alpha"] is None else given["alpha"]
    recipe = Recipe(given["model"], given["loss"], alpha)
    rows = gather(source, recipe.roles(roles))
    for text in [*describe(source, rows.encoder, len(rows.y)), *rows.notes]:
        note(text)
    return recipe.problem(rows, given["intercept"])
