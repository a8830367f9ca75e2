"""Stub tasks for pool tests. Workers import this module, so it has few imports."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class StubData:
    values: np.ndarray = field(default_factory=lambda: np.arange(100))
    error: Exception | None = None
    compile_count: int = 0
    row_free_part: "StubData | None" = None

    def compile_kernels(self):
        if self.error:
            raise self.error
        self.compile_count += 1

    def get_row_free_part(self):
        return self.row_free_part


@dataclass(frozen=True)
class StubResult:
    total: int
    holders: frozenset  # (pid, id of the shared data, its compile count)
    merger_pids: frozenset = frozenset()

    def merge_result(self, other):
        merger_pids = self.merger_pids | other.merger_pids | {os.getpid()}
        return StubResult(self.total + other.total, self.holders | other.holders, merger_pids)

    @property
    def pids(self):
        return {pid for pid, *_ in self.holders}


@dataclass(frozen=True)
class LookupTask:
    index: int
    seconds: float = 0.0
    payload: bytes = b""
    placement: str = "table"

    def run_task(self, data):
        time.sleep(self.seconds)
        holder = (os.getpid(), id(data), data.compile_count)
        return StubResult(int(data.values[self.index]), frozenset([holder]))


@dataclass(frozen=True)
class SignalTask:
    """Sends `signum` to its worker the first `times` times that it runs."""

    pid_file: Path
    times: int
    signum: int = signal.SIGKILL
    placement: str = "table"

    def run_task(self, data):
        with self.pid_file.open("a") as file:
            print(os.getpid(), file=file)
        if len(self.pid_file.read_text().split()) <= self.times:
            os.kill(os.getpid(), self.signum)
        return LookupTask(7).run_task(data)


@dataclass(frozen=True)
class FailingTask:
    error: Exception
    placement: str = "table"

    def run_task(self, data):
        raise self.error
