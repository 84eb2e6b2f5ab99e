import json
from typing import NamedTuple

import pytest

from reshuffle.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The last line of standard error, from a command that must have exited with 2."""
        assert self.code == 2, self.out + self.err
        return self.err.splitlines()[-1]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder: `cli("fit", path, "--json")`."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
