"""A circle of imports shows only when one of its modules is the first to be imported."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("module", ["pairtune.config", "pairtune.compat", "pairtune.data.read"])
def test_a_module_can_be_imported_first(module):
    done = subprocess.run(
        [sys.executable, "-c", f"import {module}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
