"""The problem that a command studies: the papers' setting, on a user's data."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from reshuffle.cli import options, output

if TYPE_CHECKING:
    from reshuffle.problems import Problem

Model = Annotated[
    str,
    Option(metavar="NAME", help="linear, which has no intercept here, or mlp (300-100, ReLU)."),
]
Alpha = Annotated[
    float | None,
    Option(min=0, help="The strength of the L2 penalty.  [default: 1e-4, but 0 for mlp]"),
]


def problem(
    data: str,
    target: str | None,
    encoding: str | None,
    model: str,
    loss: str | None,
    alpha: float | None,
) -> "Problem":
    """A linear model has no intercept, which would void the strong convexity that L2 gives."""
    from reshuffle import _checks
    from reshuffle.data import read
    from reshuffle.problems import MLP, Linear

    network = _checks.one_of("model", model, ["linear", "mlp"]) == "mlp"
    loss = None if loss is None else options.loss(loss)
    rows = read(data, target, encoding=encoding)
    for text in rows.notes:
        output.note(text)
    if network:
        usual = "squared" if rows.task == "regression" else "multinomial"
        return MLP(rows.X, rows.y, loss=loss or usual, l2=alpha or 0.0)
    l2 = 1e-4 if alpha is None else alpha
    return Linear(rows.X, rows.y, loss=loss or rows.loss, l2=l2, intercept=False)
