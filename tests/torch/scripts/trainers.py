"""The recipes of docs/pytorch.md on real ranks: unbroken, and killed and resumed."""

import importlib
import json
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import torch
import torch._dynamo
from launch import ROOT, launch, report
from torch import distributed
from torch.utils.data import BatchSampler, DataLoader, default_collate  # noqa: F401
from torchdata.stateful_dataloader import StatefulDataLoader  # noqa: F401  # the recipes use these

from reshuffle.torch import MixtureSampler, ShardStream, ShuffleSampler  # noqa: F401

N = 44  # on two ranks: six batches of 4, the last of them short
PAGE = (ROOT / "docs" / "pytorch.md").read_text()


def stream():
    return ShardStream([4] * 11, lambda k: range(4 * k, 4 * k + 4), buffer_shards=2)


#: How the words of a variant change a recipe, in this order. Others set the trainer's options.
CHANGES = {
    "workers": {"batch_size=4,": "batch_size=4, num_workers=2,"},
    "persistent": {"batch_size=4,": "batch_size=4, num_workers=1, persistent_workers=True,"},
    "drop_last": {"batch_size=4,": "batch_size=4, drop_last=True,"},
    "batches": {r"batch_size=4, sampler=([\w.]+)": r"batch_sampler=BatchSampler(\1, 4, False)"},
    "wrapped": {
        r"batch_size=4, sampler=([\w.]+)": r"batch_size=None, sampler=BatchSampler(\1, 4, False), "
        r"collate_fn=torch.tensor",
        r"self.data = data": "self.data = torch.arange(N)",
    },
    "mixture": {r"ShuffleSampler\([\w.]+": "MixtureSampler([22, 22], [1, 1]"},
    "stream": {
        r"ShuffleSampler\(data\)": "stream()",
        r"[\w.]+, (batch_size=4.*), sampler=([\w.]+)": r"\2, \1",
        "train_dataset=data": "train_dataset=stream()",
    },
    "stateful": {"return DataLoader": "return StatefulDataLoader", "def load_state": "def unused"},
    "validation": {
        "def state_dict": "def val_dataloader(self):\n"
        "        return DataLoader(range(8), 4, sampler=ShuffleSampler(8))\n"
        "    def state_dict"
    },
    "stateless": {"def load_state": "def unused"},
    "peek": {
        r"(self.sampler = .*)": r"\1\n        distributed.get_rank() or next(iter(self.sampler))"
    },
    "skip": {
        "for batch in loader": "for batch in accelerator.skip_first_batches(loader, log.done % 6)"
    },
}


def run_recipe(heading, words, **names):
    code = re.search(rf"### {heading}\n.*?```py\n(.*?)```", PAGE, re.DOTALL)[1]
    for word in filter(words.__contains__, CHANGES):
        for old, new in CHANGES[word].items():
            code = re.sub(old, new, code)
    exec(code, globals() | names)


class Log:
    """Keeps the batches of a rank on disk, and kills it before the step after `last`."""

    def __init__(self, folder, last):
        self.path = folder / f"{distributed.get_rank()}.log"
        self.path.touch()
        self.done = len(self.path.read_text().splitlines())
        self.last = last

    def __call__(self, batch):
        distributed.barrier()  # as the gradients' all-reduce would
        if self.done == self.last:
            for worker in multiprocessing.active_children():
                worker.kill()
            os._exit(1)
        self.done += 1
        with self.path.open("a") as file:
            print(batch.tolist(), file=file)


def under_lightning(folder, last, words):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    log = Log(folder, last)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, _):
            log(batch)
            return self.layer(batch.float()[:, None]).mean()

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saving = {"every_n_train_steps": 1}
    if {"epoch_end", "validation"} & set(words):
        saving = {"save_on_train_epoch_end": "epoch_end" in words}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=distributed.get_world_size(),
        strategy="ddp",
        max_epochs=-1 if "max_steps" in words else 3,
        max_steps=(last if "stopped" in words and last > 0 else 18) if "max_steps" in words else -1,
        limit_train_batches=4 if "limited" in words else None,
        limit_val_batches=int("validation" in words),
        val_check_interval=3 if "validation" in words else None,
        use_distributed_sampler="batches" not in words,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=ModelCheckpoint(folder, "saved", enable_version_counter=False, **saving),
    )
    saved = folder / "saved.ckpt"
    names = {"lightning": lightning, "data": range(N), "trainer": trainer, "model": Model()}
    run_recipe("Lightning", words, checkpoint=saved if saved.exists() else None, **names)
    if log.done == last:
        trainer.save_checkpoint(saved)
        log(None)


def under_accelerate(folder, last, words):
    import accelerate

    options = accelerate.DataLoaderConfiguration(
        dispatch_batches={"dispatch": True, "no_dispatch": False}.get(words[0]),
        use_stateful_dataloader="stateful" in words,
        split_batches="split" in words,
    )
    log = Log(folder, last)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=options)
    names = {"accelerator": accelerator, "train_on": log, "log": log}
    run_recipe("Accelerate", words, data=range(N), checkpoint=folder / "saved", **names)


def under_transformers(folder, last, words):
    import transformers

    log = Log(folder, last)

    class Model(torch.nn.Linear):
        def forward(self, index):
            log(index)
            return {"loss": super().forward(index.float()[:, None]).mean()}

    class Trainer(transformers.Trainer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, data_collator=collate, **options)

    def collate(indices):
        return {"index": default_collate(indices)}

    arguments = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2 if "accumulate" in words else 1,
        dataloader_num_workers=int("persistent" in words),
        dataloader_persistent_workers="persistent" in words,
        dataloader_drop_last="drop_last" in words,
        remove_unused_columns=False,
        num_train_epochs=3,
        save_steps=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    names = {"transformers": type("", (), {"Trainer": Trainer}), "arguments": arguments}
    names["checkpoint"] = transformers.trainer_utils.get_last_checkpoint(folder)
    run_recipe("The Hugging Face Trainer", words, data=range(N), model=Model(1, 1), **names)


def batches(function, variant, stops):
    """Each rank's batches, over a run that is killed after each of these steps and resumed."""
    words = variant.split()
    ranks = 3 if "three" in words else 1 if "one" in words else 2
    folder = Path(tempfile.mkdtemp(prefix=f"{variant} {stops} ", dir=Path.cwd()))
    with suppress(AssertionError):  # the logs show it, and the other variants still run
        for stop in stops:
            launch(function, folder, stop, words, ranks=ranks, dies=True)
        launch(function, folder, -1, words, ranks=ranks)
    logs = ((folder / f"{rank}.log").read_text() for rank in range(ranks))
    return [list(map(json.loads, log.splitlines())) for log in logs]


package, plan = sys.argv[1], json.loads(sys.argv[2])
warnings.simplefilter("ignore")
getattr(importlib.import_module(package), "Trainer", None)  # imported once, before the forks
function = globals()[f"under_{package}"]
report({key: [batches(function, key, stops) for stops in ([], plan[key])] for key in plan})
