"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from mcdist.data.formatting import format_number

_LINE_SECONDS = 5.0  # initial interval between lines; it grows to one minute
_QUIET_WAIT_SECONDS = 5.0  # a normal start-up prints no waiting message


class ProgressReporter:
    """The silent reporter. `fraction` is the completed part of the run, from 0 to 1."""

    def report_progress(self, fraction: float, samples: int, cost: float, seconds: float) -> None:
        pass

    def report_waiting(self, reason: str) -> None:
        pass


def format_progress(fraction: float, samples: int, cost: float, seconds: float) -> str:
    best = format_number(cost) if math.isfinite(cost) else "none yet"
    seconds_left = seconds * (1 - fraction) / fraction if fraction else math.inf
    time_left = timedelta(seconds=round(seconds_left)) if seconds_left < 1e10 else "unknown time"
    return (
        f"{samples:.3g} candidates, {samples / seconds:.3g}/s, best cost {best}, {time_left} left"
    )


class _LineReporter(ProgressReporter):
    def __init__(self) -> None:
        self._start_time = self._print_time = time.monotonic()
        self._last_line, self._is_searching = "", False

    def report_progress(self, fraction: float, samples: int, cost: float, seconds: float) -> None:
        interval = min(60.0, max(_LINE_SECONDS, (time.monotonic() - self._start_time) / 10))
        if not self._is_searching or time.monotonic() - self._print_time >= interval:
            self._is_searching = True
            self._print_line(
                f"{fraction:4.0%}  {format_progress(fraction, samples, cost, seconds)}"
            )

    def report_waiting(self, reason: str) -> None:
        line = f"Waiting for {reason}"
        if time.monotonic() - self._print_time >= (
            60.0 if line == self._last_line else _QUIET_WAIT_SECONDS
        ):
            self._print_line(line)

    def _print_line(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self._print_time, self._last_line = time.monotonic(), line


class _BarReporter(ProgressReporter):
    def __init__(self) -> None:
        from rich import console, progress

        self.bar = progress.Progress(
            progress.BarColumn(bar_width=12),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self.bar.add_task("Starting", total=1.0)

    def report_progress(self, fraction: float, samples: int, cost: float, seconds: float) -> None:
        text = format_progress(fraction, samples, cost, seconds)
        self.bar.update(self._task, completed=fraction, description=text)

    def report_waiting(self, reason: str) -> None:
        self.bar.update(self._task, description=f"Waiting for {reason}")


@contextmanager
def open_progress_reporter(verbose: bool) -> Iterator[ProgressReporter]:
    if not verbose:
        yield ProgressReporter()
    elif not sys.stderr.isatty():
        yield _LineReporter()
    else:
        bar = _BarReporter()
        with bar.bar:
            yield bar
