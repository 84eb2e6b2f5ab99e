"""This module repeats Nguyen and Tran's section 4, which trains networks that can interpolate.

A network is pre-trained, and its outputs become the labels. A coarse and a fine grid then choose
the step, and five seeds run at it. The paper leaves open the step of pre-training, and how often it
looks at the loss. A quick run on California stops pre-training short of its goal, so its labels are
smoother and easier to fit. Diabetes takes 90 minutes of processor time at full length; one seed on
the other sets would take half a day or more.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reshuffle import _checks
from reshuffle.data.regressions import Regression
from reshuffle.lab import output, style
from reshuffle.lab.output import Fields
from reshuffle.lab.reproduce import nguyen_tran_rate
from reshuffle.methods import SGD
from reshuffle.orders import Reshuffle
from reshuffle.problems import MLP
from reshuffle.schedules import Constant
from reshuffle.solver import Result, solve
from reshuffle.solver.sweep import Setup, Trace

SEEDS = (1, 2, 3, 4, 5)
COARSE_GRID = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)
FINE_FACTORS = (0.2, 0.5, 1, 2, 5)
_PRETRAINING_STEP = 0.005
_ROUND = 50


@dataclass(frozen=True)
class Lengths:
    """These are the epochs of pre-training (at most), of each run of a grid, and of each seed."""

    pretraining: int = 5000
    coarse: int = 100
    fine: int = 5000
    training: int = 10**6

    def __post_init__(self) -> None:
        _checks.fields(self, **dict.fromkeys(vars(self), _checks.whole))


class Setting(NamedTuple):
    title: str
    hidden: tuple[int, ...]
    pretrained_loss: float
    quick: Lengths


SETTINGS = {
    "diabetes": Setting("Diabetes", (300, 100), 1e-8, Lengths(2000, 100, 300, 2500)),
    "life-expectancy": Setting("Life expectancy", (900, 300, 100), 1e-2, Lengths(100, 5, 20, 100)),
    "california": Setting("California housing", (900, 300, 100), 1e-2, Lengths(8, 1, 2, 8)),
}


def reproduce(
    sets: Sequence[Regression],
    folder: Path,
    full: bool,
    note: Callable[[str], None],
    **lengths: int,
) -> Fields:
    """Run the protocol on each set; write Figure 1, Table 2, the numbers and `summary.json`.

    `theorem-2.png` shows the cost of their own schedule.

    `lengths` override fields of `Lengths`. The same call resumes after an interruption, and after
    the end it only redraws.
    """
    output.claim(folder, "nguyen-tran")
    records = []
    for data in sets:
        chosen = replace(Lengths() if full else SETTINGS[data.name].quick, **lengths)
        records.append(_Protocol(data, chosen, folder, note).record())
    runs = [record["run"] for record in records]
    output.write_csv(folder / "table2.csv", runs)
    _draw(records, folder / "figure1.png")
    note("Theorem 2's schedule, on interpolating least squares")
    summary = {"key": "nguyen-tran", "runs": runs, "theorem_2": nguyen_tran_rate.reproduce(folder)}
    output.write_json(folder / "summary.json", summary)
    return summary


class _Protocol:
    def __init__(
        self, data: Regression, lengths: Lengths, folder: Path, note: Callable[[str], None]
    ) -> None:
        self.data = data
        self.lengths = lengths
        self.setting = SETTINGS[data.name]
        self._note = note
        self.key = sha256(data.X.tobytes() + data.y.tobytes() + repr(lengths).encode()).hexdigest()
        self.numbers = folder / f"{data.name}-{self.key[:8]}.json"
        self.checkpoints = self.numbers.with_suffix(".checkpoints")

    def note(self, text: str) -> None:
        self._note(f"{self.data.name}: {text}")

    def record(self) -> Fields:
        if self.numbers.exists():
            self.note(f"redrawing from {self.numbers}; delete it to run again")
        else:
            self.checkpoints.mkdir(exist_ok=True)
            output.write_json(self.numbers, self._run())
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        return output.read_json(self.numbers, ["run", "epochs", "losses"])

    def _run(self) -> Fields:
        X = self.data.X
        y = self.data.y
        lengths = self.lengths
        original = MLP(X, y, hidden=self.setting.hidden)
        cost = _duration(self._estimate(original))
        self.note(f"about {cost} of processor time, on up to {len(SEEDS)} cores")
        teacher, spent = self._pretrain(original)
        goal = f"the paper's goal is {self.setting.pretrained_loss:g}"
        self.note(f"pre-trained to a loss of {teacher.value:.3g} in {spent} epochs; {goal}")
        network = MLP(X, original.predict(teacher.w, X), hidden=self.setting.hidden)
        best, coarse = self._search(network, "coarse", COARSE_GRID, lengths.coarse)
        around = [float(f"{best * factor:g}") for factor in FINE_FACTORS]
        step, fine = self._search(network, "fine", around, lengths.fine)
        self.note(f"training {len(SEEDS)} seeds for {lengths.training:,} epochs")
        runs = self._train(network, "seed", [step], SEEDS, lengths.training)
        whole = [run for run in runs if run.status != "diverged"]
        if not whole:
            raise ValueError(f"every seed diverged at the step {step:g}: lengthen the grids")
        final = [_loss(run) for run in runs]
        run = {
            "data": self.data.name,
            "n": network.n,
            "features": X.shape[1],
            "layers": "-".join(map(str, network.hidden)),
            "step": step,
            "epochs": lengths.training,
            "seeds": len(whole),
            "diverged": len(runs) - len(whole),
            "final_loss": float(np.mean([loss for loss in final if loss is not None])),
        }
        return {
            "run": run,
            "lengths": asdict(lengths),
            "pretraining": {"epochs": spent, "loss": teacher.value},
            "coarse": coarse,
            "fine": fine,
            "final_losses": final,
            "epochs": whole[0].history["epoch"].tolist(),
            "losses": [run.history["value"].tolist() for run in whole],
        }

    def _estimate(self, network: MLP) -> float:
        """Estimate the seconds of the whole protocol, from a fraction of a second of training."""
        sample = MLP(self.data.X[:500], self.data.y[:500], hidden=network.hidden)
        w = solve(sample, schedule=_PRETRAINING_STEP, epochs=2).w
        epochs = 3_000_000 // network.dim
        start = time.thread_time()
        solve(sample, schedule=_PRETRAINING_STEP, epochs=epochs, w0=w, record=epochs)
        epoch = (time.thread_time() - start) / epochs * network.n / sample.n
        lengths = self.lengths
        grids = len(COARSE_GRID) * lengths.coarse + len(FINE_FACTORS) * lengths.fine
        return epoch * (lengths.pretraining + grids + len(SEEDS) * lengths.training)

    def _pretrain(self, network: MLP) -> tuple[Result, int]:
        """Train in rounds, until the loss is small enough. Each round can be resumed."""
        w = network.initial(0)
        limit = self.lengths.pretraining
        for start in range(0, limit, _ROUND):
            epochs = min(_ROUND, limit - start)
            path = self.checkpoints / f"pretraining-{start}"
            options: Fields = {"epochs": epochs, "record": epochs, "checkpoint": path}
            run = solve(network, schedule=_PRETRAINING_STEP, w0=w, seed=start, **options)
            w = run.w
            loss = _loss(run)
            if loss is None:
                raise ValueError(f"pre-training on {self.data.name} diverged")
            if loss <= self.setting.pretrained_loss:
                break
        return run, start + epochs

    def _search(
        self, network: MLP, name: str, steps: Sequence[float], epochs: int
    ) -> tuple[float, list[Fields]]:
        """Return the step with the least final loss, and the loss of each."""
        # Not seed 0, whose start would retrace the pre-training that made the labels.
        runs = self._train(network, name, steps, [len(SEEDS) + 1], epochs)
        losses = dict(zip(steps, map(_loss, runs), strict=True))
        stable = {step: loss for step, loss in losses.items() if loss is not None}
        if not stable:
            raise ValueError(f"every step of the {name} grid diverged")
        best = min(stable, key=stable.__getitem__)
        self.note(f"the {name} grid chose {best:g}, with a loss of {stable[best]:.3g}")
        return best, [{"step": step, "loss": loss} for step, loss in losses.items()]

    def _train(
        self, network: MLP, name: str, steps: Sequence[float], seeds: Sequence[int], epochs: int
    ) -> list[Trace]:
        # Enough points to show the loss fluctuate, yet few beside the epochs between them.
        points = int(np.clip(epochs // 4, 4, 300)) if name == "seed" else 1
        record = np.geomspace(epochs, 1, points).round().astype(int).tolist()

        def checkpoint(schedule: Any, seed: int) -> Path:
            return self.checkpoints / f"{name}-{schedule.step:g}-{seed}"

        setup = Setup(network, Reshuffle(), SGD(), epochs, record=record, checkpoint=checkpoint)
        rows = setup.traces(list(map(Constant, steps)), seeds, threads=len(steps) * len(seeds))
        return [trace for row in rows for trace in row]


def _loss(run: Result | Trace) -> float | None:
    return None if run.status == "diverged" else float(run.history["value"][-1])


def _duration(seconds: float) -> str:
    units = [("days", 86400), ("hours", 3600), ("minutes", 60)]
    unit, size = next(((u, s) for u, s in units if seconds >= 2 * s), ("seconds", 1))
    return f"{seconds / size:.0f} {unit}"


def _draw(records: list[Fields], path: Path) -> None:
    canvas, panels = style.figure(len(records))
    for axes, record in zip(panels, records, strict=True):
        run = record["run"]
        losses = np.array(record["losses"])
        label = f"step {run['step']:g}: mean of {run['seeds']} seeds, 95% interval"
        colour = style.ORDER_COLOURS["reshuffle"]
        style.curve(axes, record["epochs"][1:], losses[:, 1:], label, colour=colour)
        title = f"{SETTINGS[run['data']].title}: {run['n']} x {run['features']}, {run['layers']}"
        style.finish(axes, "epoch", "train loss", title)
    style.save(canvas, path)
