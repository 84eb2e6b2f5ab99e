"""Rules and observers may take a last parameter `batch`, which shows them the samples at hand."""

from typing import Any, NamedTuple, Protocol

from reshuffle._engine.jit import generic, helper
from reshuffle._engine.loop import Terms, coordinates, mean_gradient
from reshuffle._types import Floats, Indices


class Values(Protocol):
    def mean_value(self, indices: Indices, w: Floats) -> Any:
        """Return the mean of the components `indices` at `w`."""


@generic
def mean_value(values: Values, indices: Indices, w: Floats) -> Any:
    return values.mean_value(indices, w)


class Originals(NamedTuple):
    """These are a chunk's components, as they are before any method changes their gradients."""

    terms: Terms
    values: Values
    dim: int


class Batch(NamedTuple):
    """A batch holds the samples of one update. Pass it to `gradient_at` and `loss_at`.

    Attributes
    ----------
    indices : array of int
        The numbers of the samples. Leave them as they are.

    Examples
    --------
    >>> from typing import NamedTuple
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> class Watch(NamedTuple):
    ...     def observe(self, i, w, g, batch):
    ...         print(batch.indices, rs.methods.loss_at(batch, w))
    >>> problem = rs.Custom(2, 1, lambda w, i: w - i, lambda w, i: (w[0] - i) ** 2 / 2)
    >>> method = rs.methods.SGD(Watch())
    >>> run = rs.solve(problem, method=method, order=[1, 0], schedule=0.5, epochs=1)
    [1] 0.5
    [0] 0.125
    """

    indices: Indices
    source: Originals
    #: The numbers by which `source` knows them.
    local: Indices
    #: Less than 1 for a short last batch.
    share: float


@helper
def gradient_at(batch: Batch, point: Floats, out: Floats) -> None:
    """Write the batch's gradient at `point` into `out`, scaled as the rule's own `g` is.

    `point` and `out` are two different arrays like `w`.

    Examples
    --------
    >>> from typing import NamedTuple
    >>> import numpy as np
    >>> import reshuffle as rs
    >>> class Extragradient(NamedTuple):
    ...     ahead: np.ndarray
    ...     def update(self, w, g, step, batch):
    ...         self.ahead[:] = w - step * g
    ...         rs.methods.gradient_at(batch, self.ahead, g)
    ...         w -= step * g
    >>> class Lookahead(rs.methods.Method):
    ...     def rule(self, run):
    ...         return Extragradient(np.empty_like(run.w))
    >>> rs.solve(rs.Custom(1, 1, lambda w, i: w - 1), method=Lookahead(), schedule=0.5, epochs=1).w
    array([0.25])
    """
    if len(point) != batch.source.dim or len(out) != batch.source.dim:
        raise ValueError("gradient_at needs two arrays of the length of w")
    mean_gradient(batch.source.terms, batch.local, 0, len(batch.local), point, out)
    if batch.share < 1:
        for j in coordinates(out):
            out[j] *= batch.share


@helper
def loss_at(batch: Batch, point: Floats) -> Any:
    """Return the mean of the batch's `f_i` at `point`. They include any L2 term, but not L1.

    Examples
    --------
    >>> from typing import NamedTuple
    >>> import reshuffle as rs
    >>> class PolyakStep(NamedTuple):
    ...     def update(self, w, g, step, batch):
    ...         w -= min(step, rs.methods.loss_at(batch, w) / (g @ g)) * g
    >>> class Polyak(rs.methods.Method):
    ...     def rule(self, run):
    ...         return PolyakStep()
    >>> problem = rs.Custom(1, 1, lambda w, i: w - 1, lambda w, i: (w[0] - 1) ** 2 / 2)
    >>> rs.solve(problem, method=Polyak(), schedule=10.0, epochs=2).w
    array([0.75])
    """
    if len(point) != batch.source.dim:
        raise ValueError("loss_at needs an array of the length of w")
    return mean_value(batch.source.values, batch.local, point)


@generic
def update(rule: Any, w: Floats, g: Floats, step: float, batch: Batch) -> None:
    rule.update(w, g, step, batch)


@generic
def observe(observer: Any, i: int, w: Floats, g: Floats, batch: Batch) -> None:
    observer.observe(i, w, g, batch)


class RuleWithBatch(NamedTuple):
    """It keeps pace with the loop through a chunk, and hands `rule` each batch."""

    rule: Any
    source: Originals
    indices: Indices  # (epochs, samples), as is `local`
    local: Indices
    size: int
    place: Indices  # two numbers: the epoch and the sample at which the next batch starts

    def update(self, w: Floats, g: Floats, step: float) -> None:
        epoch, start, samples = self.place[0], self.place[1], self.indices.shape[1]
        stop = min(start + self.size, samples)
        self.place[0] = epoch + (stop == samples)
        self.place[1] = 0 if stop == samples else stop
        indices, local = self.indices[epoch, start:stop], self.local[epoch, start:stop]
        batch = Batch(indices, self.source, local, (stop - start) / self.size)
        update(self.rule, w, g, step, batch)


class ObserverWithBatch(NamedTuple):
    """It hands `observer` each sample as a batch of one."""

    observer: Any
    source: Originals
    one: Indices

    def observe(self, i: int, w: Floats, g: Floats) -> None:
        self.one[0] = i
        observe(self.observer, i, w, g, Batch(self.one, self.source, self.one, 1.0))
