"""What reads a pass, and how much of it has reached the training loop."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

#: More samples than any epoch has.
EVERYTHING = 2**63


class TrainerCount(NamedTuple):
    """Where Lightning or the Hugging Face Trainer stands. Both keep that in their checkpoints."""

    epoch: int
    #: The batches of this epoch that Lightning had finished, and will not ask for.
    batches: int = 0


@dataclass
class Reader:
    """The loaders and the trainer above one pass. The defaults describe a plain loop."""

    #: The attributes of a `DataLoader`'s iterator. They outlive it without keeping its workers.
    iterator: dict[str, Any] | None = None
    #: That iterator's source of indices. Persistent workers get a new one for each pass.
    indices: object = None
    #: The samples drawn for each batch, and whether each arrives in that batch as it is.
    batch: int = 1
    direct: bool = False
    drop_last: bool = False
    #: The batches that a resumed loader draws and throws away.
    skipped: int = 0
    #: Whether that is a `StatefulDataLoader` whose state has no record of the epoch.
    fast_forwards: bool = False

    #: Accelerate's loader, which holds one step's batches back.
    prepared: Any = None
    #: Among how many processes Accelerate splits the pass, if it does the splitting.
    processes: int | None = None
    #: Whether the first process reads for all, and how many batches it reads for each step.
    dispatched: bool = False
    step: int = 1
    #: Whether Accelerate fills up the last batches with the first samples that it was given.
    pads: bool = False

    trainer: TrainerCount | None = None
    #: Whether Lightning lists the whole pass, shuffles it again and splits it among the ranks.
    reshuffled: bool = False
    #: The thread that draws the samples, unless that is the main one.
    thread: int | None = None
    #: Whether something reads ahead by an unknown amount.
    opaque: bool = False

    @property
    def workers(self) -> int:
        return int(self.iterator["_num_workers"]) if self.iterator else 0

    @property
    def smallest_batch(self) -> int:
        """Fewer samples than this are never asked for, or never handed on."""
        unseen_end = self.workers or self.prepared is not None or self.trainer
        return self.batch if self.direct and self.drop_last and unseen_end else 1

    def waiting(self) -> bool:
        """Whether workers have started on the pass, and nothing of it has been taken."""
        loader = self.iterator or {}
        current = self.indices in (None, loader.get("_sampler_iter"))
        return current and loader.get("_rcvd_idx") == 0 and loader["_send_idx"] > 0

    def delivered(self, drawn: int | None, exhausted: bool) -> int | None:
        """The samples that the training loop has had, or None if there is no telling.

        `drawn` is None where they are drawn in the workers.
        """
        loader = self.iterator or {}
        if self.prepared is not None and self.prepared.end_of_dataloader:
            return EVERYTHING
        if self.reshuffled:
            return EVERYTHING if loader["_num_yielded"] >= len(loader["_index_sampler"]) else None
        if self.opaque or (self.thread not in (None, threading.get_ident()) and not exhausted):
            return None
        in_flight: int = loader.get("_send_idx", 0) - loader.get("_rcvd_idx", 0)
        if in_flight == 0 and self.prepared is None:
            return EVERYTHING if exhausted or drawn is None else drawn
        if not self.direct or not loader.get("_in_order", True):
            return None
        if drawn is None:
            batches = int(loader["_num_yielded"])
        else:
            whole, rest = divmod(drawn, self.batch)
            short_batch = rest > 0 and not self.drop_last
            batches = whole + short_batch - in_flight
        if self.prepared is not None:
            batches = (batches - 1) // self.step * self.step
        return max(batches, 0) * self.batch
