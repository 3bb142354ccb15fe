"""Runs Python in other processes, as a user would."""

import contextlib
import os
import pathlib
import socket
import subprocess
import sys
import time

import pandas as pd

TESTS = pathlib.Path(__file__).parent
PATIENCE = 300


@contextlib.contextmanager
def started(*arguments, cwd=None, **variables):
    environment = {**os.environ, "PYTHONPATH": str(TESTS), **variables}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process, status=0):
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def python(*arguments, status=0, **options):
    with started(*arguments, **options) as process:
        return output_of(process, status)


def wait_for(folder, pattern, process, known=()):
    """Returns once the process has made a new file."""
    deadline = time.monotonic() + PATIENCE
    while not set(folder.glob(pattern)) - set(known):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def assert_same_summary(workdir, reference):
    ours, theirs = (pd.read_csv(folder / "summary.csv") for folder in (workdir, reference))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4, atol=1e-5)
