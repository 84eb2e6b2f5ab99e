"""A seeded random search: runs that die and resume under the real trainers, beside unbroken ones.

`python trainers.py PLAN` takes a JSON list of draws, each a seed and the settings to hold fixed.
Draws with equally many ranks share their processes, as the imports take longer than the runs.
"""

import gc
import json
import logging
import math
import random
import sys
import traceback
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import accelerate
import lightning
import torch
import torch._dynamo
import transformers
from launch import launch, report
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from reshuffle.torch import (
    LengthSampler,
    MixtureSampler,
    ResumableLoader,
    ShardStream,
    ShuffleSampler,
)
from reshuffle.torch.accelerate import prepare
from reshuffle.torch.lightning import ResumeLoaders, resumable
from reshuffle.torch.torchdata import next_epoch
from reshuffle.torch.transformers import attach

N = 44
EPOCHS = 3
CHOICES = {
    "trainer": ["plain", "torchdata", "accelerate", "lightning", "lightning", "transformers"],
    "adapter": [True, True, True, False],
    "ranks": [1, 1, 2, 2, 3],
    "source": ["sampler", "sampler", "mixture", "lengths", "stream", "lazy stream", "no length"],
    "workers": [0, 0, 0, 1, 2],
    "persistent": [False, True],
    "drop_last": [False, False, True],
    "looks": ["", "start", "epoch", "batch", "start epoch batch"],
    "rank_0_alone_looks": [False, True],
    "saves": ["step", "step", "exception", "epoch", "validation", "stop"],
    "estimates": [False, True],
    "second_loader": [False, False, True],
    "limit": [None, None, None, "limit_train_batches", "max_steps"],
    "accumulation": [1, 1, 2],
    "rename": [None],
    "dispatch": [None, False],
    "first_batch_size": [4],
}


def draw(seed, fixed):
    generator = random.Random(seed)
    case = SimpleNamespace(**{key: generator.choice(one) for key, one in CHOICES.items()} | fixed)
    case.deaths = sorted(generator.random() for _ in range(generator.choice([1, 2])))
    case.persistent &= case.workers > 0
    if not case.adapter:  # the released recipes
        case.second_loader = False
        case.source = {"lengths": "mixture", "no length": "stream"}.get(case.source, case.source)
        if case.trainer == "accelerate" and case.saves == "step":
            case.deaths = []  # a loop that neither saves nor resumes needs no adapter
        elif case.trainer == "accelerate":
            case.dispatch = False  # or only the first rank would read, and be told of the adapter
    if case.trainer == "transformers" and case.source == "no length":
        case.source = "stream"
    if case.trainer == "torchdata" or not (case.adapter or case.trainer == "lightning"):
        # Without an adapter a look between epochs is an epoch, and torchdata saves its latest pass.
        inside = case.trainer == "plain" and not case.persistent
        case.looks = "batch" if inside and case.looks else ""
    case.looks *= case.adapter or not case.persistent
    return case


class Death(Exception):
    pass


class Unsized(IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        yield from self.stream

    def state_dict(self):
        return self.stream.state_dict()

    def load_state_dict(self, state):
        self.stream.load_state_dict(state)


def make_source(case):
    if case.source == "sampler":
        return ShuffleSampler(N)
    if case.source == "mixture":
        return MixtureSampler([N // 2] * 2, {0: [1, 1], 60: [1, 2]})
    if case.source == "lengths":
        return LengthSampler([1 + index % 3 for index in range(N)], max_tokens=9)
    lazy = iter if case.source == "lazy stream" else list
    return ShardStream([4] * 11, lambda k: lazy(range(4 * k, 4 * k + 4)), buffer_shards=2)


def make_loader(case, source, kind=DataLoader):
    options = {"num_workers": case.workers, "persistent_workers": case.persistent}
    if case.source == "lengths":
        return kind(range(N), batch_sampler=source, **options)
    options |= {"batch_size": case.batch_size, "drop_last": case.drop_last}
    if isinstance(source, ShardStream):
        return kind(Unsized(source) if case.source == "no length" else source, **options)
    return kind(range(N), sampler=source, **options)


class Model(torch.nn.Module):
    """Logs its batches. Its state has their number, so a resume forgets those that came after."""

    def __init__(self, run):
        super().__init__()
        self.run = run
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, index):
        del self.run.log[int(self.steps) :]
        if int(self.steps) == self.run.death:
            raise Death
        self.run.log.append(index.tolist())
        self.steps += 1
        return {"loss": self.weight.sum()}


def look(run, moment, loader):
    if moment in run.looks and not (run.case.rank_0_alone_looks and distributed.get_rank()):
        next(iter(loader))


def loop(run, model, loader, first_epoch, save):
    look(run, "start", loader)
    for _ in range(first_epoch, EPOCHS):
        for batch in loader:
            model(batch)
            look(run, "batch", loader)
            if run.case.saves != "epoch":
                save()
        look(run, "epoch", loader)
        save()


def under_plain(run):
    case, model = run.case, Model(run)
    saved = source = make_source(case)
    loader = make_loader(case, source, StatefulDataLoader if run.stateful else DataLoader)
    if run.stateful:
        saved = loader
    elif case.adapter:
        saved = loader = ResumableLoader(loader)
    path = run.folder / f"{distributed.get_rank() * run.stateful}.pt"
    if path.exists():
        for part, state in zip((model, saved), torch.load(path), strict=True):
            part.load_state_dict(state)
    distributed.barrier()

    def save():
        states = [model.state_dict(), saved.state_dict()]
        if run.stateful or distributed.get_rank() == 0:
            torch.save(states, path)

    first = next_epoch(loader) if run.stateful and case.adapter else source.next_epoch
    loop(run, model, loader, first, save)


under_torchdata = under_plain


def under_accelerate(run):
    accelerator = accelerate.Accelerator(
        cpu=True,
        dataloader_config=accelerate.DataLoaderConfiguration(dispatch_batches=run.case.dispatch),
    )
    model, source = Model(run), make_source(run.case)
    accelerator.register_for_checkpointing(model)
    if run.case.adapter:
        loader = prepare(accelerator, make_loader(run.case, source))
    else:
        loader = accelerator.prepare(make_loader(run.case, source))
        if run.case.deaths:
            accelerator.register_for_checkpointing(source)
    if (run.folder / "saved").exists():
        accelerator.load_state(run.folder / "saved")
    distributed.barrier()
    if not run.case.deaths:
        return loop(run, model, loader, 0, lambda: None)
    save = partial(accelerator.save_state, run.folder / "saved")
    return loop(run, model, loader, source.next_epoch, save)


def under_lightning(run):
    case, source = run.case, make_source(run.case)

    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            loaders = [make_loader(case, source)]
            if case.second_loader:
                loaders.append(DataLoader(range(9), 2, sampler=ShuffleSampler(9)))
            return [resumable(one, self.trainer) if case.adapter else one for one in loaders]

        def val_dataloader(self):
            return DataLoader(range(3), sampler=ShuffleSampler(3))

        def state_dict(self):
            return {} if case.adapter else source.state_dict()

        def load_state_dict(self, state):
            source.load_state_dict(state)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(run)

        def training_step(self, batches, _):
            return self.model(torch.cat([batches[0], *(N + more for more in batches[1:])]))

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            if case.estimates:
                assert self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters())

        def on_train_start(self):
            look(run, "start", self.trainer.train_dataloader[0])

        def on_train_epoch_end(self):
            look(run, "epoch", self.trainer.train_dataloader[-1])

        def on_train_batch_end(self, *_):
            look(run, "batch", self.trainer.train_dataloader[0])
            self.trainer.should_stop = case.saves == "stop" and int(self.model.steps) == run.death

    saving = {"every_n_train_steps": 1}
    if case.saves != "step":
        saving = {"save_on_train_epoch_end": case.saves in ("epoch", "stop")}
    saver = ModelCheckpoint(run.folder, "saved", enable_version_counter=False, **saving)
    # A run that is saved at an exception may be saved at its steps after the resume.
    if case.saves == "exception" and run.death is not None and run.log:
        saver = ModelCheckpoint(
            run.folder, "saved", enable_version_counter=False, every_n_train_steps=1
        )
    elif case.saves == "exception":
        saver = OnExceptionCheckpoint(run.folder, "saved")
    limits = {"max_epochs": EPOCHS}
    if case.limit:
        limits[case.limit] = 3 if case.limit == "limit_train_batches" else 1000
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=case.ranks,
        strategy="ddp" if case.ranks > 1 else "auto",
        limit_val_batches=int(case.saves == "validation"),
        val_check_interval=3 if case.saves == "validation" and case.estimates else None,
        num_sanity_val_steps=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=run.folder,
        callbacks=[saver, *[ResumeLoaders()] * case.adapter],
        **limits,
    )
    saved = run.folder / "saved.ckpt"
    trainer.fit(Module(), datamodule=Data(), ckpt_path=saved if saved.exists() else None)


def under_transformers(run):
    case, source = run.case, make_source(run.case)
    streamed = isinstance(source, ShardStream)

    class Looks(transformers.TrainerCallback):
        """A look is left out where Accelerate would send batches, or take the loop's workers."""

        def on_train_begin(self, *_, train_dataloader, **__):
            streamed or look(run, "start", train_dataloader)

        def on_epoch_end(self, *_, train_dataloader, **__):
            streamed or look(run, "epoch", train_dataloader)

        def on_step_end(self, *_, train_dataloader, **__):
            streamed or case.persistent or look(run, "batch", train_dataloader)

    class Released(transformers.Trainer):
        def _get_train_sampler(self, train_dataset=None):
            return source

    arguments = transformers.TrainingArguments(
        str(run.folder),
        per_device_train_batch_size=4,
        gradient_accumulation_steps=case.accumulation,
        dataloader_num_workers=case.workers,
        dataloader_persistent_workers=case.persistent,
        dataloader_drop_last=case.drop_last,
        remove_unused_columns=False,
        num_train_epochs=EPOCHS,
        save_strategy="epoch" if case.saves == "epoch" else "steps",
        save_steps=1 if run.death is not None else 1000,
        use_cpu=True,
        accelerator_config={"dispatch_batches": case.dispatch},
        ddp_find_unused_parameters=False,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = (transformers.Trainer if case.adapter else Released)(
        Model(run),
        arguments,
        data_collator=lambda indices: {"index": torch.tensor(indices)},
        train_dataset=source if streamed else range(N),
        callbacks=[Looks()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if case.adapter:
        attach(trainer, None if streamed else source)
    trainer.train(resume_from_checkpoint=transformers.trainer_utils.get_last_checkpoint(run.folder))


def train(case, folder, deaths, looks):
    """This rank's batches, over a run that dies before each of these steps and is resumed."""
    run = SimpleNamespace(case=case, folder=Path(folder), log=[], looks=looks)
    run.stateful = case.trainer == "torchdata"
    run.folder.mkdir(exist_ok=True)
    for run.death in [*deaths, None]:
        run.case.batch_size = 4 if run.death is None else case.first_batch_size
        try:
            with suppress(Death):
                globals()[f"under_{case.trainer}"](run)
        except RuntimeError as error:
            if f"reshuffle.torch.{case.trainer}" not in str(error) or run.case.adapter:
                raise
            run.case = SimpleNamespace(**vars(case) | {"adapter": True})  # as the error says
            with suppress(Death):
                globals()[f"under_{case.trainer}"](run)
        gc.collect()  # which stops the workers
        distributed.barrier()
    return run.log


def rename(target):
    """Rename a module, as a new release might, or an attribute of its classes."""
    name, _, attribute = target.partition(":")
    module = sys.modules[name]
    if not attribute:
        module.__name__ = "renamed"
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == name:
            if attribute:
                hide(kind, attribute)
            else:
                kind.__module__ = "renamed"


def hide(kind, attribute):
    """Only the package's own code still finds the attribute."""
    usual = kind.__getattribute__

    def get(self, name):
        if name == attribute and sys._getframe(1).f_globals["__name__"].startswith("reshuffle"):
            raise AttributeError(name)
        return usual(self, name)

    kind.__getattribute__ = get


def compare(number, case):
    found = {"case": vars(case), "unbroken": None, "resumed": None, "error": None}
    try:
        found["unbroken"] = train(case, f"{number} unbroken", [], "")
        if case.rename:
            rename(case.rename)
        deaths = [int(share * len(found["unbroken"])) for share in case.deaths]
        if case.first_batch_size != 4:  # it may change only between epochs
            deaths = [math.ceil(N / case.ranks / case.first_batch_size)]
        found["resumed"] = train(case, f"{number} resumed", deaths, case.looks)
    except Exception:
        found["error"] = traceback.format_exc()
        if not case.rename:
            print(case, found["error"], file=sys.stderr, flush=True)
    return found


def compare_all(cases):
    return [compare(number, case) for number, case in cases]


warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)
groups = {}
for number, (seed, fixed) in enumerate(json.loads(sys.argv[1])):
    case = draw(seed, fixed)
    groups.setdefault((case.ranks, case.rename, number // 30), []).append((number, case))
results = {}
for (ranks, *_), cases in groups.items():
    by_rank = launch(compare_all, cases, ranks=ranks)
    results |= {number: found for (number, _), *found in zip(cases, *by_rank, strict=True)}
report([results[number] for number in sorted(results)])
