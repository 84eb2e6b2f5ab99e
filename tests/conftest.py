import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
# A run started in the background ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets that CONTRIBUTING.md lists."""
    folder = os.environ.get("RESHUFFLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RESHUFFLE_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are saved as empty files: drawing takes seconds, and other tests look at it."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
