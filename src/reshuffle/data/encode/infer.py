"""An encoder is inferred from one pass over a source."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.data.encode import features, hashing, shaping, timeline
from reshuffle.data.encode.columns import Column, Exposure, Number
from reshuffle.data.encode.encoder import Encoder, Target
from reshuffle.data.encode.hashing import ToHash
from reshuffle.data.encode.survey import FEW, MAX_CATEGORIES, Survey, settle
from reshuffle.data.encode.target import MAX_CLASSES, are_zero, check_exposures, refuse, target
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Columns, Source
from reshuffle.data.read.spellings import NUMBERS, counted, listed

TASKS = ("regression", "classification")
Batches = Callable[[], Iterable[RowBatch]]


class Remark(str):
    """This note is no guess: it tells of what was asked for, or could not have mattered."""


class Roles(NamedTuple):
    """The user gives columns these roles, each by name or by position from 1."""

    target: str | int | None = None
    task: str | None = None
    drop: Columns = ()
    categorical: Columns = ()
    weights: str | int | None = None
    exposure: str | int | None = None
    text: Columns = ()
    max_terms: int | None = None
    #: The loss, if it has a link and so needs the targets as they are.
    loss: str | None = None
    bins: int | None = None
    group: str | int | None = None
    #: False says that the table has no time.
    time: str | int | bool | None = None
    #: No option of the user's: the only rows whose targets may shape the features.
    seen: shaping.Seen | None = None


class Inferred(NamedTuple):
    encoder: Encoder
    rows: int
    """Those with a target."""
    notes: list[str]
    """Everything that was dropped, skipped or assumed."""


def infer(
    source: Source,
    batches: Iterable[RowBatch],
    roles: Roles,
    again: Batches | None = None,
    memory: int = 10**9,
) -> Inferred:
    """Fit an encoder in one pass over all the `batches` of `source`.

    Hashed columns, bins, cycles and wild cells need another pass: `again` gives its batches, in
    place of the source. Hashed features are limited to those that a fit can hold in `memory`.
    """
    inference = _Inference(source, roles)
    for batch in batches:
        inference.add(batch)
    return inference.finish(again or source.batches, memory)


class _Inference:
    """Its `target`, `weights`, `exposure`, `group` and `time` are places among the columns."""

    def __init__(self, source: Source, roles: Roles) -> None:
        def place(column: str | int | None, role: str) -> int | None:
            return None if column is None or column is False else source.find(column, role)

        self.source = source
        self.roles = roles
        self.notes: list[str] = []
        self.task = roles.task and _checks.one_of("task", roles.task, TASKS)
        self.loss = None
        if roles.loss is not None:
            from reshuffle import losses  # which loads the compiler, as reading alone must not

            if (loss := losses.resolve(roles.loss)).has_link:
                self.loss = loss
                self.task = "regression"
        self.max_terms = _checks.optional(_checks.whole)("max_terms", roles.max_terms)
        self.bins = _checks.whole("bins", roles.bins or 0, least=0)
        if self.bins > shaping.MAX_BINS:
            raise ValueError(f"bins must be at most {shaping.MAX_BINS}, not {self.bins}")
        self.dropped = source.find_all(roles.drop)
        self.categorical = source.find_all(roles.categorical)
        self.text = source.find_all(roles.text)
        self.weights = place(roles.weights, "column of weights")
        self.exposure = place(roles.exposure, "column of exposures")
        self.group = place(roles.group, "column of groups")
        self.time = place(roles.time, "column of times")
        taken = {*self.dropped, *self.text, self.weights, self.exposure, self.group, self.time}
        self.free = [j for j in range(source.filled) if j not in taken]
        named = place(roles.target, "target column")
        self.target = self._checked_target(max(self.free, default=None) if named is None else named)
        self.surveys: list[Survey] = []
        self.unexposed = 0
        self.first_index = 0 if source.parts[0].zero_based else 1
        self.end_index = 0

    def _checked_target(self, place: int | None) -> int:
        apart = {place, self.weights, self.exposure} - {None}
        if both := self.text & self.categorical:
            raise ValueError(
                f"{self.source.names[min(both)]!r} cannot be both text and categorical"
            )
        if place is None or place in {*self.dropped, self.weights, self.exposure}:
            raise ValueError("the target cannot also be dropped, or hold the weights or exposures")
        if self.dropped & apart or (self.weights is not None and self.weights == self.exposure):
            raise ValueError("the weights or exposures cannot also be dropped or have another role")
        if (self.categorical | self.text) & apart:
            raise ValueError(
                "only a feature can be text or categorical: a target takes --task classification"
            )
        if {self.group, self.time} & apart:
            raise ValueError("the group or the time cannot also be the target, weights or exposure")
        return place

    def _start(self, batch: RowBatch) -> None:
        """Labelled messages usually come with the label first."""
        source = self.source
        if self.roles.target is None and self.task != "regression":
            labels = hashing.find_labels(source, batch, self.free)
            if labels is not None and labels not in self.categorical:
                found, text = source.names[labels], source.names[self.target]
                self.notes.append(f"took {found!r} as the target, as {text!r} is text")
                self.target = labels
        few = dict.fromkeys(self.categorical, MAX_CATEGORIES) | {self.target: MAX_CLASSES}
        self.surveys = [Survey(source, j, few.get(j, FEW)) for j in range(len(source.names))]

    def add(self, batch: RowBatch) -> None:
        """Take in some rows, and stop at once if they pass a limit."""
        if not self.surveys:
            self._start(batch)
        exposed = self._exposed(batch)
        self.unexposed += batch.rows - int(np.count_nonzero(exposed))
        batch = batch.only(exposed)
        labels = batch.columns[self.target]
        goal = self.surveys[self.target]
        goal.add(labels.only(~labels.missing))
        if labels.missing.any():
            goal.add(labels[labels.missing])
        if not goal.has_at_most(MAX_CLASSES) and (
            self.task == "classification" or not goal.looks_numeric
        ):
            self._settle()
            target(goal, self.task, [])  # it names the cause
        batch = batch.only(self._labelled(batch))
        if not batch.rows:
            return
        spelled = {*self.text, *self.categorical, self.group}
        for survey, cells in zip(self.surveys, batch.columns, strict=True):
            if survey is not goal:
                survey.add(cells)
                if survey.holds_measurements and survey.place not in spelled:
                    cells.forget_text()
        if self.source.sparse and batch.matrix.nnz:
            self.first_index = min(self.first_index, int(batch.matrix.indices.min()))
            self.end_index = max(self.end_index, batch.matrix.shape[1])

    def _checked_amounts(self, goal: Target, batches: Iterable[RowBatch]) -> Target:
        """Check counts and their exposures. A log link needs the targets as they are."""
        loss = f"the loss {self.roles.loss!r}"
        above = 0
        for batch in batches:
            labels = batch.columns[self.target]
            labelled = self._labelled(batch)
            exposed = self._exposed(batch)
            if self.exposure is not None:
                name = self.source.names[self.exposure]
                check_exposures(name, batch.columns[self.exposure], above, labelled)
                rule = f"where the exposure {name!r} is 0 the target must be 0 too"
                refuse(rule, labelled & ~exposed & ~are_zero(labels), labels, above)
            if self.loss and isinstance(goal, Number):
                values = goal.values(labels)
                rule = f"under {loss} the target {goal.name!r} must be {self.loss.allowed_targets}"
                refuse(rule, exposed & ~np.isnan(values) & ~self.loss.allows(values), labels, above)
            above += batch.rows
        if not (self.loss and isinstance(goal, Number)):
            return goal
        if not goal.mean:
            raise ValueError(
                f"the target {goal.name!r} is 0 in every row, which no model fits under {loss}"
            )
        return replace(goal, mean=0.0, scale=1.0)

    def _exposed(self, batch: RowBatch) -> Array:
        if self.exposure is None:
            return np.ones(batch.rows, dtype=bool)
        return ~are_zero(batch.columns[self.exposure])

    def _labelled(self, batch: RowBatch) -> Array:
        labels = batch.columns[self.target]
        kept = self.surveys[self.target].stated_values(labels.declared)
        labelled: Array = ~labels.missing | (labels.among(kept) if kept else False)
        return labelled

    def _settle(self) -> None:
        unused = {*self.dropped, self.group}
        used = [survey for survey in self.surveys if survey.place not in unused]
        settle(self.source, used, bystanders=self.surveys)

    def finish(self, again: Batches, memory: int) -> Inferred:
        source = self.source
        if not (self.surveys and (total := self.surveys[self.target].rows)):
            kind = "with any exposure" if self.unexposed else "of data"
            raise ValueError(f"{source.name} has no rows {kind}")
        self._settle()
        notes = self.notes = [*source.notes, *self.notes]
        goal, rows = target(self.surveys[self.target], self.task, notes)
        if self.loss or self.exposure is not None:
            goal = self._checked_amounts(goal, again())
        if rows < total:
            notes.append(f"dropped {counted(total - rows, 'row')} without a target")
        if self.unexposed:
            notes.append(Remark(f"left out {counted(self.unexposed, 'row')} with no exposure"))
        weights = self._amounts(self.weights, "weights")
        if exposure := self._amounts(self.exposure, "exposures"):
            power = float(getattr(self.loss and self.loss.original, "power", 1))
            exposure = Exposure(exposure.name, exposure.place, exposure.form, power=power)

        def used_rows() -> Iterable[RowBatch]:
            used = (batch.only(self._labelled(batch) & self._exposed(batch)) for batch in again())
            return (batch for batch in used if batch.rows)

        notes += [Remark(f"dropped {source.names[j]!r}, as asked") for j in sorted(self.dropped)]
        apart = self.target, self.weights, self.exposure
        others = [survey for survey in self.surveys if survey.place not in apart]
        classes = 0 if isinstance(goal, Number) else len(goal.levels)
        columns = self._features(others, used_rows, memory, classes if classes > 2 else 1)
        if not columns and self.end_index <= self.first_index:
            unique = any(hashing.IDENTIFIER in note for note in notes)
            raise ValueError(
                f"{source.name} has no usable column beside the target {goal.name!r}"
                + "".join(f"; {note}" for note in notes[:3])
                + ("; if a column holds words or tags, name it with --text" if unique else "")
            )
        time, groups = self._time_and_groups(others, columns)
        last = max(column.place for column in [goal, exposure, time, groups, *columns] if column)
        names = source.names[: max(source.filled, last + 1)]
        indices = (self.first_index, self.end_index) if source.sparse else None
        encoder = Encoder(
            columns, goal, names, source.named, indices, weights, exposure, time, groups
        )
        encoder = shaping.shaped(encoder, used_rows, rows, self.bins, notes, self.roles.seen)
        return Inferred(encoder, rows, notes)

    def _time_and_groups(
        self, surveys: list[Survey], columns: list[Column]
    ) -> tuple[timeline.Timeline | None, timeline.Groups | None]:
        """A column that is no feature may still be the time, or an identifier."""
        time = None
        if self.time is not None:
            time = timeline.named_time(self.surveys[self.time], surveys)
        elif self.roles.time is None and self.group is None:
            time = timeline.guessed_time(surveys)
        for column in columns:
            if time and column.place == time.place:
                time = replace(time, missing=column.missing)
        if self.group is not None:
            return time, timeline.Groups(self.source.names[self.group], self.group, named=True)
        others = [survey for survey in surveys if not (time and survey.place == time.place)]
        return time, timeline.guessed_groups(others, columns)

    def _amounts(self, place: int | None, role: str) -> Number | None:
        if place is None:
            return None
        survey = self.surveys[place]
        reading = survey.numbers
        complete = reading and reading.form.name in NUMBERS and reading.count == survey.rows
        if not (reading and complete and reading.low >= 0 and reading.high > 0):
            raise ValueError(
                f"the {role} {survey.name!r} must be numbers, "
                "none missing or negative, not all zero"
            )
        return Number(survey.name, place, reading.form)

    def _features(
        self, surveys: list[Survey], again: Batches, memory: int, outputs: int
    ) -> list[Column]:
        notes = self.notes
        named = dict.fromkeys(self.categorical, features.category)
        named |= dict.fromkeys(self.text, features.text)
        kinds = {
            s.name: named[s.place](s) if s.place in named else features.feature(s, notes)
            for s in surveys
            if s.place not in self.dropped and s.place != self.group
        }
        if wanted := [kind for kind in kinds.values() if isinstance(kind, ToHash)]:
            most = self.max_terms or hashing.MAX_TERMS
            hashed = hashing.hash_columns(wanted, again(), most, memory, outputs, notes)
            kinds.update(zip((kind.survey.name for kind in wanted), hashed, strict=True))
        for cause in dict.fromkeys(kind for kind in kinds.values() if isinstance(kind, str)):
            alike = [name for name, kind in kinds.items() if kind == cause]
            together = f"dropped {len(alike):,} columns, as each is {cause}: {listed(alike, 30)}"
            apart = [f"dropped {name!r}: it is {cause}" for name in alike]
            note = Remark if cause in ("constant", "empty") else str
            notes += map(note, [together] if len(alike) > 5 else apart)
        return [kind for kind in kinds.values() if isinstance(kind, Column)]


def describe(source: Source, encoder: Encoder, rows: int) -> list[str]:
    """Say what was understood of a source, in a few lines."""
    files = f"{len(source.paths)} files of " if len(source.paths) > 1 else ""
    header = "" if source.named else " with no header"
    lines = [
        f"{source.name}: {files}{source.parts[0].format}{header}, "
        f"{counted(rows, 'row')}, {counted(encoder.width, 'feature')}",
        f"target {encoder.target.name!r}: {encoder.task}",
    ]
    if classes := encoder.classes:
        lines[-1] += f", {len(classes)} classes ({listed(classes, 10)})"
    else:
        lines[-1] += "".join(f", {remark}" for remark in encoder.target.remarks[1:])
    remarks: dict[str, list[str]] = {}
    for column in encoder.columns:
        for remark in column.remarks:
            remarks.setdefault(remark, []).append(column.name)
    return lines + [f"{remark}: {listed(names, 30)}" for remark, names in remarks.items()]
