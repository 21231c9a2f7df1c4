"""What the tests of saved files share."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

SAVED = Path(__file__).parent / "storage" / "saved"
SMALL = pd.DataFrame({"y": [1, 3, 2, 5, 4, 7], "x": [0, 1, 2, 3, 5, 9]})


def in_another_process(code, folder):
    """HDF5 can crash or never return, which would end the whole run of tests."""
    done = subprocess.run(
        [sys.executable, "-Bc", code], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
