import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import funcgrad as fg
import funcgrad.numpy as fnp
from funcgrad import lax
"""


@pytest.fixture
def script(tmp_path):
    """script(text, **environment) runs a new interpreter, and returns what it printed."""

    def run(text, **environment):
        settings = {"FUNCGRAD_CACHE_DIR": str(tmp_path / "cache"), "FUNCGRAD_NUM_THREADS": "2"}
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(text)],
            env=os.environ | settings | environment,
            cwd=Path(__file__).parents[3],
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run
