"""This module holds rows out for an honest score, and words the question that it answers."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from reshuffle._split import SHARE, Split
from reshuffle._types import Array, Floats
from reshuffle.data.dataset import Chosen, Dataset, TrainingSet
from reshuffle.data.encode.encoder import Encoder
from reshuffle.data.encode.shaping import Seen
from reshuffle.data.encode.timeline import Groups, Timeline
from reshuffle.data.read.part import RowBatch
from reshuffle.data.read.spellings import counted
from reshuffle.model.model import Model
from reshuffle.model.recipe import Recipe
from reshuffle.model.scores import Scores, score
from reshuffle.model.training import SmallRidge, train
from reshuffle.solver import Result

#: It reads the table again, with features that only these rows' targets have shaped.
Reread = Callable[[Seen], TrainingSet]


class Examination(NamedTuple):
    """This has the rows that a second fit trains on, those that score it, and what parts them."""

    seen: TrainingSet
    unseen: TrainingSet
    time: Timeline | None
    groups: Groups | None
    #: Whether these rows have the features of the saved model.
    alike: bool

    @classmethod
    def of(
        cls, rows: TrainingSet, reread: Reread, seed: int, by_identifier: bool = False
    ) -> "Examination":
        """Groups count if the user named them, or if `by_identifier` says so."""
        encoder = rows.encoder
        time, groups = encoder.timeline, encoder.groups
        groups = groups if groups and (groups.named or by_identifier) else None
        if encoder.peeked and (is_seen := _seen_rows(rows, seed, groups is not None)):
            rows = reread(is_seen)
        seen, unseen = rows.hold_out(SHARE, seed, by_group=groups is not None)
        named = [column.name for column in (time, groups) if column and column.named]
        if named and not (unseen.n or by_identifier):
            raise ValueError(
                f"there are too few different values of {' and '.join(map(repr, named))} to hold "
                "any out: a score needs some to train on, and others to be scored on"
            )
        return cls(seen, unseen, time, groups, rows.encoder is encoder)

    def scores(self, recipe: Recipe, full: Result, **options: Any) -> Scores | None:
        """Train again on the seen rows, and score on the others. None if they are too few."""
        rows = self.seen
        if self.unseen.n < 2 or not recipe.can_fit(rows):
            return None
        # A run that is certain to reach the one optimum may start anywhere, and nothing leaks.
        certain = full.status == "converged" and full.gap is not None
        certain = certain and recipe.strength > 0 and not recipe.epochs
        if certain and (ridge := SmallRidge.of(rows, recipe)):
            model = Model(rows.encoder, ridge.layers(recipe.strength))
        else:
            w0 = full.w if certain and self.alike else None
            if w0 is not None and isinstance(rows, Chosen):
                rows = rows.among_the_others()
            model, _ = train(rows, recipe, w0=w0, **options)
        return score(model, recipe.loss_for(model.encoder), self.seen, self.unseen)

    @property
    def start(self) -> str | None:
        """Return the time of the earliest held-out row."""
        if self.time is None:
            return None
        pieces = self.unseen.pieces(features=False)
        return self.time.shown(min(cast(Floats, piece.dates).min() for piece in pieces))

    @property
    def question(self) -> str:
        rows = "later rows" if self.time else "rows"
        if self.groups:
            rows += f" with new values of {self.groups.name!r}"
        if self.time:
            rows += f" (those with {self.time.name!r} from {self.start} on)"
        elif not self.groups:
            rows = "new rows that are drawn like these"
        return f"The score says how well the model predicts {rows}."

    def notes(self, rows: TrainingSet, recipe: Recipe) -> list[str]:
        """Say why there can be no score, and which rows lack the time or group to be on a side."""
        notes = []
        if (column := self.time or self.groups) and not recipe.can_fit(self.seen):
            lacking = "only one class" if rows.classes else "no target above zero"
            notes.append(
                f"holding out rows by {column.name!r} leaves {lacking} to learn from, so there is "
                "no score and the penalty is not chosen"
                + ("" if column.named else ": pass --no-time to hold out rows at random")
            )
        for column, name in (self.time, "dates"), (self.groups, "groups"):
            values = (getattr(piece, name) for piece in rows.pieces(features=False))
            if column and (gaps := sum(int(np.isnan(part).sum()) for part in values)):
                notes.append(
                    f"{column.name!r} is missing in {counted(gaps, 'row')}, which the saved model "
                    "learns from, but the score and the choice of the penalty leave out"
                )
        return notes


def _seen_rows(rows: TrainingSet, seed: int, by_group: bool) -> Seen | None:
    """Return the test of which rows are not held out, for one pass. None if no row is."""
    split = Split(rows.scan(by_group=by_group), SHARE, seed)
    codes_of = split.coder()

    def are_seen(encoder: Encoder, batch: RowBatch) -> Array:
        X, vectors = encoder.encode(batch)
        marks = Dataset(encoder, [], X, **vectors).marks(True, by_group)
        seen: Array = split.sides[0].train[codes_of(marks)]
        return seen

    return are_seen if split.sides else None
