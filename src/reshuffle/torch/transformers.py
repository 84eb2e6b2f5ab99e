"""This is the adapter for Hugging Face's Trainer, which skips finished batches."""

import math
from itertools import repeat
from typing import Any

from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import has_length

from reshuffle.torch.epochs import Epochs
from reshuffle.torch.lengths import LengthSampler
from reshuffle.torch.passes import Cursor
from reshuffle.torch.ranks import World
from reshuffle.torch.workers import streams_in

_OPTIONS = ("collate_fn", "num_workers", "pin_memory", "persistent_workers", "prefetch_factor")


def attach(trainer: Trainer, sampler: Epochs[Any] | None = None) -> None:
    """Make `trainer` draw its training data with `sampler`. Leave that out for a `ShardStream`."""
    sources = streams_in(trainer.train_dataset) if sampler is None else [sampler]
    if not sources:
        raise ValueError("give a sampler of reshuffle.torch, or train on a ShardStream")
    for source in sources:
        source._bookmark.world = World(1, 0)  # the Trainer shares the batches among the ranks
    trainer.add_callback(_TellEpochs(list(sources)))
    usual_loader = trainer.get_train_dataloader

    def sampled_loader() -> Any:
        usual = usual_loader()
        options = {name: getattr(usual, name) for name in (*_OPTIONS, "worker_init_fn")}
        if isinstance(sampler, LengthSampler):
            options["batch_sampler"] = sampler
        else:
            options |= {"sampler": sampler, "batch_size": trainer.args.train_batch_size}
            options["drop_last"] = trainer.args.dataloader_drop_last
        return trainer.accelerator.prepare(DataLoader(usual.dataset, **options))

    if sampler is not None:
        trainer.get_train_dataloader = sampled_loader


class _TellEpochs(TrainerCallback):  # type: ignore[misc]
    def __init__(self, sources: list[Epochs[Any]]) -> None:
        self._sources = sources
        self._epoch = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._epoch = math.floor((state.epoch or 0) + 1e-9)
        source = self._sources[0]
        # The Trainer counts steps, which lead to the same place only under the same settings.
        readers = [args.world_size, args.train_batch_size, args.gradient_accumulation_steps]
        readers.append(args.dataloader_num_workers if streams_in(source) else 0)
        now = {"ranks, batch size, accumulation and workers": readers, **source._settings}
        saved = state.stateful_callbacks.setdefault(__name__, now)
        if changed := [f"{key} {saved.get(key)}" for key in now if saved.get(key) != now[key]]:
            raise ValueError(f"the checkpoint resumes only with {' and '.join(changed)}")
        if self._epoch and not has_length(parts["train_dataloader"]):
            raise ValueError(
                "the Trainer would skip the batches of all earlier epochs in this one: give the "
                "data set a __len__"
            )

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        for source in self._sources:
            source._bookmark.told = repeat(Cursor(self._epoch))
        self._epoch += 1

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        for source in self._sources:
            source._bookmark.told = None
