"""All estimators share these checks of data, and this way to fit and to report on a fit."""

import traceback
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from reshuffle import _checks
from reshuffle._migrations import estimators
from reshuffle._types import Array, Floats, Indices, MatrixLike
from reshuffle.problems import inputs
from reshuffle.problems.moments import Moments
from reshuffle.sklearn import turns
from reshuffle.solver import Result

_FORMATS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class Examples(NamedTuple):
    """These rows are checked. Labels are numbered, and the weights include those of the classes."""

    X: MatrixLike
    y: Array
    weights: Floats | None
    offset: Floats | None = None

    @property
    def is_weightless(self) -> bool:
        return self.weights is not None and not self.weights.any()

    def take(self, rows: Indices) -> "Examples":
        weights = None if self.weights is None else self.weights[rows]
        offset = None if self.offset is None else self.offset[rows]
        return Examples(self.X[rows], self.y[rows], weights, offset)


class Scales(NamedTuple):
    """These are the moments of the columns, and of the targets if they are numbers."""

    columns: Moments
    targets: Moments | None

    def merge(self, other: "Scales") -> "Scales":
        targets = self.targets and other.targets and self.targets.merge(other.targets)
        return Scales(self.columns.merge(other.columns), targets)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Subclasses add `_fit` and `_partial_fit`, which take `Examples`.

    Both are called on a draft, as `turns.atomically` explains: they must replace attributes, and
    never write into them.
    """

    #: Whether the model was given an offset, and so means nothing without one.
    _has_offset = False

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """`arguments` are the locals of one of our constructors, whatever a subclass takes."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(estimators.attributes(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_iter_")

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. `sample_weight` counts as repeated rows."""
        self._report(self._learn(X, y, sample_weight))
        return self

    def _learn(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None = None,
    ) -> list[Result]:
        """Fit the model, and return the runs that ended short of `tol`."""

        def learn(draft: Self) -> list[Result]:
            warm = _checks.flag("warm_start", draft.warm_start) and draft.__sklearn_is_fitted__()
            _checks.whole("max_iter", draft.max_iter)
            data = draft._weighed_examples(X, y, sample_weight, offset, first=not warm)
            unfinished: list[Result] = draft._fit(data, warm)
            return unfinished

        self._warn_of_unused_parameters()
        return turns.atomically(self, learn)

    def _warn_of_unused_parameters(self, stacklevel: int = 4) -> None:
        for name, reason in self._unused_parameters():
            setting = f"{type(self).__name__}: {name}={getattr(self, name)!r:.40}"
            warnings.warn(f"{setting} has no effect {reason}", stacklevel=stacklevel)

    def _unused_parameters(self) -> Iterable[tuple[str, str]]:
        """Name the parameters that were set in vain, each with its reason."""
        return ()

    def _weighed_examples(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        first: bool,
    ) -> Examples:
        """Return the rows for `fit`, of which some must have weight."""
        self._has_offset = False
        data = self._with_offset(self._examples(X, y, sample_weight, first), offset)
        if data.is_weightless:
            raise ValueError("sample_weight times class_weight must not be zero for all rows")
        return data

    def _learn_more(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None = None,
        **labels: Any,
    ) -> Self:
        def learn(draft: Self) -> None:
            first = not draft.__sklearn_is_fitted__()
            data = draft._with_offset(draft._examples(X, y, sample_weight, first, **labels), offset)
            if first or not data.is_weightless:
                draft._partial_fit(data, first)

        if not self.__sklearn_is_fitted__():
            self._warn_of_unused_parameters()
        turns.atomically(self, learn)
        return self

    def _with_offset(self, data: Examples, offset: ArrayLike | None) -> Examples:
        checked = self._offset(offset, len(data.y))
        self._has_offset = checked is not None
        return data if checked is None else data._replace(offset=checked)

    def _offset(self, offset: ArrayLike | None, n: int) -> Floats | None:
        if offset is not None:
            return _one_for_each_row("offset", offset, n)
        if self._has_offset:
            _stop_any_search()
            raise ValueError(
                f"this {type(self).__name__} was fitted with an offset, so it needs one here too: "
                "pass offset=0 if these rows have none. A search or cross-validation passes it on "
                "only after sklearn.set_config(enable_metadata_routing=True), and only to the "
                "estimator's own score; ShuffleRegressorCV and ShuffleClassifierCV always do"
            )
        return None

    def _examples(
        self, X: MatrixLike, y: ArrayLike, weights: ArrayLike | None, first: bool
    ) -> Examples:
        targets: Any = np.asarray(y) if isinstance(y, list) else y
        is_ready = inputs.is_ready(X) if first else self._is_ready(X)
        if not (is_ready and _is_plain(targets, X.shape[0])):
            several = self.__sklearn_tags__().target_tags.multi_output
            y = _with_none_for_na(y)
            X = _if_sparse_checked(X)
            X, targets = validate_data(self, X, y, reset=first, multi_output=several, **_FORMATS)
            X = inputs.matrix(X)
        elif first:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        n = X.shape[0]
        if weights is not None:
            weights = _one_for_each_row("sample_weight", weights, n)
            if (least := weights.min()) < 0:
                raise ValueError(f"sample_weight must not be negative, but one is {least:g}")
        if first:
            self._seed = _seed(self.random_state)
        return Examples(X, targets, weights)

    def _is_ready(self, X: MatrixLike, must_be_finite: bool = True) -> bool:
        """Say whether X can do without scikit-learn's checks, which outlast a small fit."""
        is_ready = not hasattr(self, "feature_names_in_") and inputs.is_ready(X, must_be_finite)
        return is_ready and X.shape[1] == self.n_features_in_

    def _measure(self, data: Examples) -> Scales:
        X, y, weights, _ = data
        numbers = isinstance(self, RegressorMixin)
        targets = Moments.of(y.reshape(len(y), -1), weights) if numbers else None
        return Scales(Moments.of(X, weights), targets)

    def _rows(self, X: MatrixLike, must_be_finite: bool = True) -> MatrixLike:
        if self.__sklearn_is_fitted__() and self._is_ready(X, must_be_finite):
            return X
        check_is_fitted(self)
        X = _if_sparse_checked(X)
        return validate_data(self, X, reset=False, ensure_all_finite=must_be_finite, **_FORMATS)

    def _report(self, unfinished: Sequence[Result]) -> None:
        unfinished = [r for r in unfinished if self.tol is not None or r.status == "diverged"]
        if unfinished:
            worst = max(unfinished, key=lambda result: result.gap or 0.0)
            gap = "" if worst.gap is None else f": its gap is {worst.gap:.2g}"
            limit = "max_iter" if worst.epochs >= self.max_iter else "the schedule's epochs"
            advice = f"Raise {limit} or tol." if worst.status == "max_epochs" else worst.message
            message = (
                f"{type(self).__name__} did not converge in {worst.epochs} epochs{gap}. {advice}"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """This handles labels, their weights and `partial_fit`. Subclasses add `_scores`."""

    classes_: Array

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Go on for one epoch, over these rows. The first call needs all `classes`."""
        self._check_stream(classes)
        return self._learn_more(X, y, sample_weight, classes=classes)

    def _check_stream(self, classes: ArrayLike | None) -> None:
        if self.__sklearn_is_fitted__():
            given = self.classes_ if classes is None else np.asarray(classes)
            is_same = given.tolist() == self.classes_.tolist()  # which spares a sort
            if not (is_same or np.array_equal(np.unique(given), self.classes_)):
                raise ValueError(f"classes {given} differ from the earlier ones, {self.classes_}")
        elif classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} needs all labels at once: for partial_fit, "
                "pass a dictionary, as from sklearn.utils.compute_class_weight"
            )

    def predict(self, X: MatrixLike) -> Array:
        """Return the likeliest class of each row."""
        return self._likeliest(self._scores(X))

    def _likeliest(self, scores: Floats) -> Array:
        chosen = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0
        labels: Array = self.classes_.take(chosen)
        return labels

    def _examples(
        self,
        X: MatrixLike,
        y: ArrayLike,
        weights: ArrayLike | None,
        first: bool,
        classes: ArrayLike | None = None,
    ) -> Examples:
        X, labels, weights, _ = super()._examples(X, y, weights, first)
        distinct, places = _distinct_texts(labels)
        codes = None if first else _positions(distinct, self.classes_)
        if codes is None:
            self.classes_ = inputs.find_classes(distinct, classes if first else self.classes_)
            if not _are_discrete(distinct) or 2 * len(self.classes_) > len(labels):
                check_classification_targets(labels)  # which has nothing to say of other labels
            codes = np.searchsorted(self.classes_, distinct)
        codes = codes[places]
        if self.class_weight == "balanced":
            totals = np.bincount(codes, weights, len(self.classes_))
            of_class = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        elif self.class_weight is not None:
            of_class = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
        else:
            return Examples(X, codes, weights)
        weights = of_class[codes] * (1.0 if weights is None else weights)
        if weights.min() < 0:
            raise ValueError("class_weight must not be negative")
        return Examples(X, codes, weights)


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """This adds `partial_fit` for targets that are numbers."""

    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Go on for one epoch, over these rows."""
        return self._learn_more(X, y, sample_weight)

    def _examples(
        self, X: MatrixLike, y: ArrayLike, weights: ArrayLike | None, first: bool
    ) -> Examples:
        data = super()._examples(X, y, weights, first)
        is_plain = data.y.dtype == np.float64 and data.y.flags.c_contiguous  # and found finite
        return data if is_plain else data._replace(y=_checks.floats("y", data.y, np.float64))


def _stop_any_search() -> None:
    """A search turns any error in scoring into a warning, and then chooses among NaN scores.

    Only that warning, made an error, can stop it. scikit-learn restores the filters after each of
    its parallel jobs, so the filter is set inside those alone. Before 1.7 it does not, and the
    filter stays. It matches no other warning, and the next such search would set it anyway.
    """
    callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
    if "sklearn.utils.parallel" in callers:
        warnings.filterwarnings("error", "(?s).*was fitted with an offset", module="sklearn")


def _if_sparse_checked(X: MatrixLike) -> MatrixLike:
    """SciPy's compiled code trusts the indices, so they are checked before anything converts X."""
    return inputs.checked_csr(X) if sparse.issparse(X) and X.ndim == 2 else X


def _one_for_each_row(name: str, values: ArrayLike, n: int) -> Floats:
    return _checks.vector(name, np.full(n, values) if np.isscalar(values) else values, n)


def _is_plain(y: Any, n: int) -> bool:
    """Say whether `y` is an array of n finite numbers, or of n strings."""
    if type(y) is not np.ndarray or y.shape != (n,):
        return False
    return y.dtype.kind in "biuU" or (y.dtype.kind == "f" and _checks.all_finite(y))


def _with_none_for_na(y: Any) -> Any:
    """scikit-learn's check for NaN fails on `pandas.NA`, which has no truth value."""
    cells = np.asarray(y)
    if cells.dtype != object or "NAType" not in {t.__name__ for t in set(map(type, cells.flat))}:
        return y
    return np.where(cells.astype(str) == "<NA>", np.array(None), cells)


def _distinct_texts(labels: Array) -> tuple[Array, Indices | slice]:
    """Return each of Python's strings once, as they are slow to sort, and each label's place."""
    if type(labels[0]) is not str:
        return labels, slice(None)
    texts = labels.tolist()
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return np.fromiter(places, object), np.fromiter(map(places.get, texts), np.int64)


def _are_discrete(labels: Array) -> bool:
    if labels.dtype.kind == "f":
        return bool((labels == labels.round()).all())
    return labels.dtype.kind in "biu" or isinstance(labels[0], str)


def _positions(labels: Array, classes: Array) -> Indices | None:
    """Return the labels' places among the sorted classes, or None unless all are plainly there."""
    if labels.dtype.kind != classes.dtype.kind or labels.dtype == object:
        return None
    codes = np.searchsorted(classes, labels)
    return codes if (classes.take(codes, mode="clip") == labels).all() else None


def _seed(random_state: Any) -> int:
    """A whole number is `solve`'s seed as it stands."""
    if isinstance(random_state, Integral):
        return _checks.whole("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(2**31 - 1))
