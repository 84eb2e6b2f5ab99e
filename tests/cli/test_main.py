"""What all commands share."""

import errno
import json
import subprocess
import sys

import numpy as np
import pytest

import reshuffle as rs
from reshuffle.cli import output
from reshuffle.schedules import AhnSra, Cosine, Polynomial


def test_version(cli):
    assert cli("--version").out == f"reshuffle {rs.__version__}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "reshuffle", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "predict" in run.stdout and "typer" in imported
    assert not imported & {"numpy", "numba", "pyarrow", "matplotlib"}


def test_ctrl_c_exits_with_130(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("reshuffle.model.load", interrupt)
    assert cli("predict", "model", "diabetes").code == 130


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e-2", 0.01),
        ("polynomial:0.1,power=0.5", Polynomial(0.1, power=0.5)),
        ("Polynomial(0.1, power = 0.5)", Polynomial(0.1, power=0.5)),
        ("cosine:0.1", Cosine(0.1, epochs=7)),
        ("cosine:0.1,30", Cosine(0.1, epochs=30)),
        ("AhnSra(variant='per-epoch')", AhnSra(variant="per-epoch", epochs=7)),
    ],
)
def test_schedules_by_name(text, expected):
    assert rs.schedules.parse(text, epochs=7) == expected


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [
        ("--schedule", "fast", "ahn-sra"),
        ("--schedule", "polynomial", "takes step, power, offset"),
        ("--schedule", "constant:fast", "step must be a positive"),
        ("--schedule", "-1", "positive"),
        ("--order", "sorted", "reshuffle"),
        ("--method", "magic", "svrg"),
        ("--loss", "l7", "huber"),
        ("--model", "tree", "mlp"),
        ("--task", "ranking", "regression"),
        ("--epochs", "many", "--epochs"),
    ],
)
def test_unknown_values_name_the_valid_ones(cli, option, value, named):
    assert named in cli("fit", "diabetes", option, value).refusal


def test_a_failed_write_to_standard_output_names_it(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", full)
        outcome = cli("fit", "diabetes", "--alpha", 1e-4, "--json")
    assert outcome.refusal == "error: standard output: No space left on device"


def test_json_is_strict(capsys):
    output.as_json({"a": np.array([1.0, np.nan]), "b": (np.float32(0.5), np.inf)})
    assert json.loads(capsys.readouterr().out) == {"a": [1.0, None], "b": [0.5, None]}
