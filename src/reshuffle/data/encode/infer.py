"""An encoder is inferred from one pass over a source."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from reshuffle import _checks
from reshuffle._types import Array
from reshuffle.data.encode import amounts, features, hashing, shaping, timeline
from reshuffle.data.encode.columns import Column, Number
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.features import Context
from reshuffle.data.encode.hashing import ToHash
from reshuffle.data.encode.levels import stated_values
from reshuffle.data.encode.survey import MAX_CATEGORIES, Survey, find_conventions
from reshuffle.data.encode.target import MAX_CLASSES, target
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.source import Columns, Source
from reshuffle.data.read.spellings import NUMBERS, counted, listed

TASKS = ("regression", "classification")
_NO_GUESS = re.compile(r"^dropped .*(, as asked$|(it|each) is (constant|empty))|with no exposure$")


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
    again: Callable[[], Iterable[RowBatch]] | None = None,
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
    def __init__(self, source: Source, roles: Roles) -> None:
        self.source = source
        self.seen = roles.seen
        self.notes: list[str] = []
        self.task = roles.task and _checks.one_of("task", roles.task, TASKS)
        self.amounts = amounts.TargetCheck.for_loss(roles.loss)
        if self.amounts:
            self.task = "regression"
        self.dropped = source.find_all(roles.drop)
        self.categorical = source.find_all(roles.categorical)
        self.text = source.find_all(roles.text)
        self.max_terms = _checks.optional(_checks.whole)("max_terms", roles.max_terms)
        self.bins = _checks.whole("bins", roles.bins or 0, least=0)
        if self.bins > shaping.MAX_BINS:
            raise ValueError(f"bins must be at most {shaping.MAX_BINS}, not {self.bins}")
        if both := self.text & self.categorical:
            raise ValueError(f"{source.names[min(both)]!r} cannot be both text and categorical")
        self.weights = (
            None if roles.weights is None else source.find(roles.weights, "column of weights")
        )
        self.exposure = (
            None if roles.exposure is None else source.find(roles.exposure, "column of exposures")
        )
        self.group = None if roles.group is None else source.find(roles.group, "column of groups")
        self.guessing_time = roles.time is None and roles.group is None
        is_timed = roles.time is not None and roles.time is not False
        self.time = source.find(cast(str, roles.time), "column of times") if is_timed else None
        self.guessing_target = roles.target is None and self.task != "regression"
        self.surveys = {
            place: Survey(name, MAX_CATEGORIES) if place in self.categorical else Survey(name)
            for place, name in enumerate(source.names)
        }
        self._set_target(self._find_target(roles.target))
        self.rows_read = self.unexposed = 0
        self.first_index = 0 if source.parts[0].zero_based else 1
        self.end_index = 0

    def add(self, batch: RowBatch) -> None:
        """Take in some rows, and stop at once if they pass a limit."""
        if self.guessing_target and not self.target_survey.rows:
            self._look_past_text(batch)
        batch = self._checked(batch)
        labels = batch.columns[self.target]
        survey = self.target_survey
        survey.add(labels.only(~labels.missing))
        survey.add(labels.only(labels.missing))
        if not survey.has_at_most(MAX_CLASSES) and (
            self.task == "classification" or not survey.looks_numeric
        ):
            target(survey, self.target, self.task, self._context())  # it names the cause
        batch = batch.only(self._labelled(batch))
        if not batch.rows:
            return
        spelled = {*self.text, *self.categorical, self.group}
        for place, survey in self.surveys.items():
            survey.add(batch.columns[place])
            if survey.holds_measurements and place not in spelled:
                batch.columns[place].forget_text()
        if self.source.sparse and batch.matrix.nnz:
            self.first_index = min(self.first_index, int(batch.matrix.indices.min()))
            self.end_index = max(self.end_index, batch.matrix.shape[1])

    def _checked(self, batch: RowBatch) -> RowBatch:
        """Return the batch without its rows of no exposure, which say nothing."""
        above = self.rows_read
        self.rows_read += batch.rows
        labels = batch.columns[self.target]
        exposed = self._exposed(batch)
        if self.exposure is not None:
            name = self.source.names[self.exposure]
            labelled = self._labelled(batch)
            amounts.check_exposures(name, batch.columns[self.exposure], above, labelled)
            amounts.check_no_claims(name, labels, above, labelled & ~exposed)
            self.unexposed += int((~exposed).sum())
        if self.amounts:
            self.amounts.add(self.target_survey.name, labels, above, exposed)
        return batch.only(exposed)

    def _exposed(self, batch: RowBatch) -> Array:
        if self.exposure is None:
            return np.ones(batch.rows, dtype=bool)
        return ~amounts.are_zero(batch.columns[self.exposure])

    def finish(self, again: Callable[[], Iterable[RowBatch]], memory: int) -> Inferred:
        source = self.source
        total = self.target_survey.rows
        if not total:
            kind = "with any exposure" if self.unexposed else "of data"
            raise ValueError(f"{source.name} has no rows {kind}")
        # A column that is no feature may still be the time, or an identifier.
        places = [place for place in self.surveys if place in {*self.dropped, self.group}]
        unused = {place: self.surveys.pop(place) for place in places}
        for survey in unused.values():
            survey.finish()
        context = self._context()
        notes = context.notes
        goal, rows = target(self.target_survey, self.target, self.task, context)
        if self.amounts and isinstance(goal, Number):
            goal = self.amounts.unscaled(goal)
        if rows < total:
            notes.append(f"dropped {counted(total - rows, 'row')} without a target")
        if self.unexposed:
            notes.append(f"left out {counted(self.unexposed, 'row')} with no exposure")
        weights = self._amounts(self.weights, "weights", context)
        exposure = self._amounts(self.exposure, "exposures", context)
        if exposure:
            power = self.amounts.power if self.amounts else 1.0
            exposure = amounts.Exposure(exposure.name, exposure.place, exposure.form, power=power)

        def used_rows() -> Iterable[RowBatch]:
            return (batch.only(self._labelled(batch) & self._exposed(batch)) for batch in again())

        notes += [f"dropped {source.names[place]!r}, as asked" for place in sorted(self.dropped)]
        classes = 0 if isinstance(goal, Number) else len(goal.levels)
        columns = self._features(context, used_rows, memory, classes if classes > 2 else 1)
        if not columns and self.end_index <= self.first_index:
            unique = any(hashing.IDENTIFIER in note for note in notes)
            raise ValueError(
                f"{source.name} has no usable column beside the target {goal.name!r}"
                + "".join(f"; {note}" for note in notes[:3])
                + ("; if a column holds words or tags, name it with --text" if unique else "")
            )
        surveys = dict(sorted((self.surveys | unused).items()))
        time, groups = self._time_and_groups(surveys, columns, context)
        last = max(column.place for column in [goal, exposure, time, groups, *columns] if column)
        names = source.names[: max(source.filled, last + 1)]
        indices = (self.first_index, self.end_index) if source.sparse else None
        encoder = Encoder(
            columns, goal, names, source.named, indices, weights, exposure, time, groups
        )
        encoder = shaping.shaped(encoder, used_rows, rows, self.bins, notes, self.seen)
        return Inferred(encoder, rows, notes)

    def _time_and_groups(
        self, surveys: dict[int, Survey], columns: list[Column], context: Context
    ) -> tuple[timeline.Timeline | None, timeline.Groups | None]:
        time = timeline.guessed_time(surveys, context.conventions) if self.guessing_time else None
        if self.time is not None:
            time = timeline.named_time(surveys, self.time, context.conventions)
        for column in columns:
            if time and column.place == time.place:
                time = replace(time, missing=column.missing)
        if self.group is not None:
            return time, timeline.Groups(surveys[self.group].name, self.group, named=True)
        others = {j: survey for j, survey in surveys.items() if not (time and j == time.place)}
        return time, timeline.guessed_groups(others, columns, context.conventions)

    def _find_target(self, named: str | int | None) -> int:
        last = max(self._free, default=None)
        place = last if named is None else self.source.find(named, "target column")
        if place is None or place in {*self.dropped, self.weights, self.exposure}:
            raise ValueError("the target cannot also be dropped, or hold the weights or exposures")
        if self.categorical & {place, self.weights, self.exposure}:
            raise ValueError(
                "only a feature can be categorical; "
                "for a target of classes, pass --task classification"
            )
        if self.text & {place, self.weights, self.exposure}:
            raise ValueError("only a feature can be text")
        if ({self.group, self.time} - {None}) & {place, self.weights, self.exposure}:
            raise ValueError("the group or the time cannot also be the target, weights or exposure")
        return place

    @property
    def _free(self) -> list[int]:
        taken = {*self.dropped, *self.text, self.weights, self.exposure, self.group, self.time}
        return [place for place in range(self.source.filled) if place not in taken]

    def _set_target(self, place: int) -> None:
        self.target = place
        self.target_survey = Survey(self.surveys.pop(place).name, MAX_CLASSES)

    def _look_past_text(self, batch: RowBatch) -> None:
        """Labelled messages usually come with the label first."""
        labels = hashing.find_labels(batch, self._free)
        if labels is not None and labels not in self.categorical:
            text = self.target_survey.name
            self.surveys = dict(sorted({**self.surveys, self.target: Survey(text)}.items()))
            self._set_target(labels)
            self.notes.append(
                f"took {self.target_survey.name!r} as the target, as {text!r} is text"
            )

    def _labelled(self, batch: RowBatch) -> Array:
        labels = batch.columns[self.target]
        kept = stated_values(labels.declared, self.source.not_missing[self.target])
        labelled: Array = ~labels.missing | (labels.among(kept) if kept else False)
        return labelled

    def _context(self) -> Context:
        used = [survey for place, survey in self.surveys.items() if place not in self.dropped]
        conventions = find_conventions(self.source, [self.target_survey, *used])
        return Context(self.source, conventions, [*self.source.notes, *self.notes])

    def _amounts(self, place: int | None, role: str, context: Context) -> Number | None:
        if place is None:
            return None
        if place not in self.surveys:
            raise ValueError(f"the column of {role} cannot also be dropped or have another role")
        survey = self.surveys.pop(place)
        reading = survey.numbers(context.conventions)
        complete = reading and reading.form.name in NUMBERS and reading.count == survey.rows
        if not (reading and complete and reading.low >= 0 and reading.high > 0):
            raise ValueError(
                f"the {role} {survey.name!r} must be numbers, "
                "none missing or negative, not all zero"
            )
        return Number(survey.name, place, reading.form)

    def _features(
        self, context: Context, again: Callable[[], Iterable[RowBatch]], memory: int, outputs: int
    ) -> list[Column]:
        named: dict[int, Any] = dict.fromkeys(self.categorical, features.category)
        named |= dict.fromkeys(self.text, features.text)
        kinds = {
            place: named.get(place, features.feature)(survey, place, context)
            for place, survey in self.surveys.items()
        }
        if wanted := [kind for kind in kinds.values() if isinstance(kind, ToHash)]:
            limits = hashing.Limits(memory, outputs, self.max_terms)
            hashed = hashing.hash_columns(wanted, again(), limits, context.notes)
            kinds.update(zip((kind.place for kind in wanted), hashed, strict=True))
        columns = []
        useless: dict[str, list[str]] = {}
        for place, found in kinds.items():
            if isinstance(found, str):
                useless.setdefault(found, []).append(self.source.names[place])
            else:
                columns.append(found)
        for cause, alike in useless.items():
            together = f"dropped {len(alike):,} columns, as each is {cause}: {listed(alike, 30)}"
            apart = [f"dropped {name!r}: it is {cause}" for name in alike]
            context.notes += [together] if len(alike) > 5 else apart
        return columns


def guesses(notes: list[str]) -> list[str]:
    """Return the notes, but for those on what was asked for, or could not have mattered."""
    return [note for note in notes if not _NO_GUESS.search(note)]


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
