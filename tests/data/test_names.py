import subprocess
import sys

import pytest


@pytest.mark.slow
def test_read_and_open_stay_functions_whatever_is_imported_first():
    script = """
import importlib, inspect, pkgutil
import reshuffle.data.read.source
import reshuffle as rs
for module in pkgutil.walk_packages(rs.data.__path__, "reshuffle.data."):
    importlib.import_module(module.name)
from reshuffle.data import open, read
assert all(map(inspect.isfunction, [open, read, rs.data.open, rs.data.read, rs.fit]))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
