"""This module turns a file or a frame into a scored model, which is all that `fit` does."""

import os
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reshuffle import _checks, _files, _inert
from reshuffle.data.dataset import TrainingSet
from reshuffle.data.encode.infer import Remark, Roles, describe
from reshuffle.data.encode.shaping import Seen
from reshuffle.data.read.source import Hints, Source
from reshuffle.data.store.opening import training_rows
from reshuffle.data.store.store import Store
from reshuffle.errors import ConvergenceWarning, DataWarning
from reshuffle.methods import Method
from reshuffle.model import coefficients, penalty, report
from reshuffle.model.model import Model
from reshuffle.model.recipe import USUAL_ALPHA, Recipe
from reshuffle.model.training import train
from reshuffle.model.validation import Examination, Reread
from reshuffle.solver import Result
from reshuffle.solver.checkpoint import OutdatedCheckpointError

#: A network has hundreds of weights for each word.
_NETWORK_DEFAULTS = {"max_terms": 10_000, "bins": 16}


@dataclass(frozen=True)
class FitJob:
    """A job says where the work is done, and what is written."""

    out: Path | None = None
    checkpoint: Path | None = None
    plot: Path | None = None
    memory: int | str | None = None
    cache: Path | None = None
    workers: int | None = None
    scheduler: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        path = _checks.optional(lambda _, value: Path(str(value)))
        workers = _checks.optional(_checks.whole)
        _checks.fields(self, out=path, checkpoint=path, plot=path, cache=path, workers=workers)
        if self.plot and self.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot {self.plot} must end in .png, .svg or .pdf")
        if self.workers is not None and self.scheduler is not None:
            raise ValueError(
                "pass --workers to start a cluster or --scheduler to join one, not both"
            )

    @property
    def on_cluster(self) -> bool:
        return self.workers is not None or self.scheduler is not None

    def say(self, *lines: str) -> None:
        if self.progress:
            for line in lines:
                _inert.note(line)

    def tell(self, notes: list[str]) -> None:
        """Show the notes, or else warn the caller of `fit` about the guesses among them."""
        self.say(*notes)
        for note in notes:
            if not (self.progress or isinstance(note, Remark)):
                warnings.warn(note, DataWarning, 3)


def fit(data: Any, target: str | int | None = None, **options: Any) -> Model:
    """Train a model on a file or a frame, and score it on held-out rows.

    Unless `alpha` is given, a linear model's penalty is chosen by cross-validation on the others.

    Parameters
    ----------
    data : path, "diabetes", data frame or mapping of columns
        Anything that `reshuffle.data.read` takes.
    target : str or int, optional
        The column to predict: a name, or a position from 1. The last column by default.
    **options
        The options of `reshuffle fit`, with underscores for hyphens: `l1_ratio=1`,
        `drop=["id"]`, `date_order="day"`, `time=False`, `out="houses.model"`. With
        `progress=True`, the command's notes and progress go to standard error.

    Returns
    -------
    Model
        Trained on all rows. Its `report` is the object that `--json` prints.

    Warns
    -----
    ConvergenceWarning
        If a linear fit that chose its own steps ends short of the optimum, or none exists.
    DataWarning
        For each guess that changes the model or drops rows, unless `progress` shows it.

    Examples
    --------
    >>> import reshuffle as rs
    >>> model = rs.fit({"area": [50, 80, 110], "price": [150.5, 240.5, 330.5]}, "price")
    >>> model.report["status"], model.predict({"area": 100}).round()
    ('converged', array([300.]))
    """
    if options.pop("no_time", False):
        if options.get("time") not in (None, False):
            raise ValueError("pass --time or --no-time, not both")
        options["time"] = False
    hints, roles, recipe, job = _split_options({"target": target, **options})
    inputs = [os.fspath(data)] if isinstance(data, str | os.PathLike) else []
    _files.check_outputs(inputs, out=job.out, checkpoint=job.checkpoint, plot=job.plot)
    source = Source(data, hints)
    with ExitStack() as stack:
        if job.on_cluster:
            recipe = replace(recipe, method=_cluster(stack, recipe, job))

        def read(seen: Seen | None = None) -> TrainingSet:
            where = job.memory, job.cache, job.on_cluster
            return stack.enter_context(training_rows(source, roles._replace(seen=seen), *where))

        rows = read()
        examination = Examination.of(rows, read, recipe.seed)
        notes = [*rows.notes, *examination.notes(rows, recipe)]
        job.say(*describe(source, rows.encoder, rows.n) if job.progress else ())
        job.tell(notes)
        if isinstance(rows, Store):
            job.say(f"training from blocks in {rows.folder}, within {rows.memory / 1e6:,.0f}MB")
        try:
            trained = _choose_and_train(rows, examination, recipe, job)
        except OutdatedCheckpointError:
            beside = Path(f"{job.checkpoint}.1")
            notes.append(
                f"an earlier release saved {job.checkpoint} for other features or targets: "
                f"it stays as it is, and this fit saves its progress to {beside}"
            )
            job.tell(notes[-1:])
            trained = _choose_and_train(rows, examination, recipe, replace(job, checkpoint=beside))
        model, result, recipe, is_chosen = trained
        if recipe.model == "linear" and recipe.schedule is None and result.status != "converged":
            warnings.warn(f"The fit has not converged. {result.message}", ConvergenceWarning, 2)
        elif result.status == "stopped":
            warnings.warn(result.message, ConvergenceWarning, 2)
        summary = report.of_fit(rows, recipe, is_chosen, result, job.out)
        job.say("fitting again without some rows, to score the model on them")
        scores = examination.scores(recipe, result, progress=job.progress)
        summary |= report.of_score(examination, scores) | {"notes": notes, "new_values": None}
        del examination  # with its copy of the rows
        summary |= _on_new_values(rows, read, recipe, result, job, notes)
        spreads = coefficients.spreads(rows.excerpt().X)
    return replace(model, summary=summary, spreads=spreads)


def _choose_and_train(
    rows: TrainingSet, examination: Examination, recipe: Recipe, job: FitJob
) -> tuple[Model, Result, Recipe, bool]:
    """Return the model and its run, the recipe with its penalty, and whether that was chosen."""
    found = None
    if earlier := recipe.chooses_alpha and penalty.chosen_earlier(rows, recipe, job.checkpoint):
        recipe = replace(recipe, alpha=earlier)
    elif recipe.chooses_alpha:
        job.say("choosing the penalty by cross-validation")
        found = penalty.choose(examination, recipe, job.checkpoint, job.progress, job.plot)
        # It is rounded, so that the printed number gives the same model again.
        alpha = float(f"{found.alphas[found.best]:.2g}") if found else USUAL_ALPHA
        recipe = replace(recipe, alpha=alpha)
    model, result = train(rows, recipe, checkpoint=job.checkpoint, progress=job.progress)
    if job.out:
        model.save(job.out)
    if job.plot and not found:
        _draw(result, job.plot)
    return model, result, recipe, bool(found or earlier)


def _on_new_values(
    rows: TrainingSet, read: Reread, recipe: Recipe, result: Result, job: FitJob, notes: list[str]
) -> dict[str, Any]:
    """Return the report's second score, if a column looks like an identifier and repeats."""
    groups = rows.encoder.groups
    if groups is None or groups.named:
        return {}
    job.say(f"fitting again without some values of {groups.name!r}, which looks like an identifier")
    examination = Examination.of(rows, read, recipe.seed, by_identifier=True)
    if not (scores := examination.scores(recipe, result, progress=job.progress)):
        return {}
    note = report.identifier_note(groups.name, scores)
    return {"new_values": report.of_score(examination, scores), "notes": [*notes, note]}


def _split_options(options: dict[str, Any]) -> tuple[Hints, Roles, Recipe, FitJob]:
    """Each option is a field of one of these four. None stands for its default."""
    kinds: list[Any] = [Hints, Roles, Recipe, FitJob]
    known = sorted({name for kind in kinds for name in kind.__match_args__} - {"seen"})
    for name in options:
        _checks.one_of("option", name, known)
    given = {name: value for name, value in options.items() if value is not None}
    given = (_NETWORK_DEFAULTS if given.get("model") == "mlp" else {}) | given
    if "exposure" in given:
        given.setdefault("loss", "poisson")
    hints, roles, recipe, job = (
        kind(**{name: given[name] for name in kind.__match_args__ if name in given})
        for kind in kinds
    )
    if "exposure" in given and not recipe.has_log_link:
        raise ValueError(
            f"--exposure needs the loss poisson, gamma or tweedie:POWER, not {recipe.loss!r}"
        )
    return hints, recipe.roles(roles), recipe, job


def _cluster(stack: ExitStack, recipe: Recipe, job: FitJob) -> Method:
    """Connect to a cluster for as long as `stack` lasts, and return its method."""
    usual = "linear", "auto", "reshuffle", None
    if (recipe.model, recipe.method, recipe.order, recipe.schedule) != usual:
        raise ValueError(
            "a cluster fits a linear model in its own way: "
            "leave out --model, --method, --order and --schedule"
        )
    try:
        from reshuffle.distributed import Cluster, connect
        from reshuffle.distributed.connection import check_visible
    except ModuleNotFoundError as error:
        raise ValueError(error) from None
    client = stack.enter_context(connect(job.workers or str(job.scheduler)))
    check_visible(client, job.cache)
    return Cluster(client)


def _draw(result: Result, path: Path) -> None:
    from reshuffle.lab import style

    canvas, (axes,) = style.figure()
    style.curve(axes, result.history["epoch"], result.history["value"], result.method)
    style.finish(axes, "epoch", "objective", log_x=False)
    style.save(canvas, path)
