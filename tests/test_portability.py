"""In-process training on a system without POSIX modules and functions, such as Windows."""

import subprocess
import sys

import pytest

import mcdist
from tests.runtime.support import build_environment
from tests.support import IRIS, write_table

PROGRAM = """
# On Linux these modules use their POSIX back ends, so they are imported before the removal.
import asyncio, os, signal, subprocess, sys
import numpy, psutil

for name in "fcntl resource pwd grp termios tty pty".split():
    sys.modules[name] = None
for name in (
    "fork register_at_fork killpg setsid getpgid getuid geteuid getgid getegid getgroups chown "
    "fchown lchown listxattr getxattr removexattr sched_getaffinity statvfs sysconf uname mkfifo "
    "fdatasync getloadavg pread pwrite WNOHANG O_NONBLOCK O_DIRECTORY O_NOFOLLOW O_CLOEXEC"
).split():
    delattr(os, name)
for name in (
    "SIGKILL SIGUSR1 SIGUSR2 SIGHUP SIGALRM SIGPIPE SIGCHLD SIGQUIT SIGSTOP SIGCONT alarm pause "
    "setitimer pthread_sigmask pthread_kill siginterrupt"
).split():
    delattr(signal, name)

import pandas as pd
import pytest

import mcdist

table_path = sys.argv[1]
table = pd.read_csv(table_path)
inputs = table.drop(columns="y")
model = mcdist.MonteCarloClassifier(sweeps=30, n_jobs=-1).fit(inputs, table["y"])
assert model.score(inputs, table["y"]) > 0.8

mcdist.train(table_path, target="y", sweeps=30, run="run")
mcdist.resume("run")
mcdist.write_report("run", "report.html")
mcdist.export_model("run", "model.c")
with pytest.raises(ValueError, match="starting workers needs a POSIX system"):
    mcdist.train(table_path, target="y", workers=2)

from mcdist.cli.main import main

sys.argv[1:] = ["status", "run"]
main()
"""


@pytest.mark.slow
def test_training_without_posix_gives_same_weights(tmp_path):
    table_path = write_table(tmp_path / "iris.csv", *IRIS)
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM, table_path],
        cwd=tmp_path,
        env=build_environment(),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "has no file locks" in process.stderr
    expected = mcdist.train(table_path, target="y", sweeps=30, workers=1).weights()["estimate"]
    assert mcdist.load(tmp_path / "run").weights()["estimate"].tolist() == expected.tolist()
