"""Shared benchmark helpers. Import this module first: it configures the peers' libraries."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import contextmanager, suppress
from pathlib import Path

# These two slow a current NumPy down by up to a third.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import numpy as np
import pandas as pd
import psutil
from sklearn import datasets
from sklearn.preprocessing import scale

ALL_CORES = os.sched_getaffinity(0)


def use_one_core():
    """Bind this process to one core, including later threads such as XLA's, and its children."""
    os.sched_setaffinity(0, {int(os.environ.get("BENCH_CORE", max(ALL_CORES)))})


@contextmanager
def use_all_cores():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def describe_hardware():
    from threadpoolctl import threadpool_info

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next(
        (entry.split(":")[1] for entry in lines if "model name" in entry), platform.machine()
    )
    vectors = "AVX-512" if any("avx512f" in entry for entry in lines) else "no AVX-512"
    blas = {entry.get("architecture") for entry in threadpool_info() if entry["user_api"] == "blas"}
    return f"{name.strip()}, {len(ALL_CORES)} cores, {vectors}, BLAS core {', '.join(blas)}"


def load_table(name, standardised=True):
    if name == "xor":
        return np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([0, 1, 1, 0])
    if name.startswith("parity"):
        bits = np.arange(2 ** int(name[-1]))[:, None] >> np.arange(int(name[-1])) & 1
        return 2.0 * bits - 1, bits.sum(axis=1) % 2
    if name == "moons":
        inputs, targets = datasets.make_moons(400, noise=0.15, random_state=0)
    else:
        inputs, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(inputs) if standardised else inputs, targets


@contextmanager
def write_temporary_csv(inputs, targets):
    """Yield the path of a temporary CSV file whose target column is `y`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        pd.DataFrame(inputs).add_prefix("x").assign(y=targets).to_csv(path, index=False)
        yield path


def build_command(*args):
    return [sys.executable, "-m", "mcdist", *map(str, args)]


def train_by_command(path, *options):
    with tempfile.TemporaryDirectory() as run:
        args = build_command("train", path, "--target", "y", "--run", run, "--json", *options)
        return json.loads(subprocess.run(args, capture_output=True, check=True).stdout)


def compute_geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_row(*cells):
    """Print one row of a Markdown table."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("| " + " | ".join(texts) + " |", flush=True)


def print_heading(title, *columns):
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start_time


def measure_seconds(action, repeats=4):
    """Return the shortest time of `repeats` calls of `action`; the first may warm caches."""
    return min(timeit.repeat(action, number=1, repeat=repeats))


def measure_peak_memory(args):
    """Return the peak memory in MB of the command `args` and of its largest descendant."""
    parent = descendant = 0
    with psutil.Popen(args, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                parent = max(parent, process.memory_info().rss)
                sizes = (child.memory_info().rss for child in process.children(recursive=True))
                descendant = max([descendant, *sizes])
            time.sleep(0.02)
    assert process.returncode == 0
    return parent / 1e6, descendant / 1e6
