"""Overheads outside the kernel: workers, clustering, start-up, files, and custom costs."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import harness
import numpy as np
from sklearn.datasets import make_blobs, make_classification

import mcdist
from mcdist.api import build_network_setup
from mcdist.methods.paper.algorithm import PaperSearch
from mcdist.methods.paper.clusters import find_clusters
from mcdist.methods.paper.draw_task import DrawTask
from mcdist.runtime.store import RunWriter

WORKER_SECONDS = float(os.environ.get("WORKER_SECONDS", 30))


def run_command(*args, **options):
    subprocess.run(
        harness.build_command(*args),
        check=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **options,
    )


def measure_workers():
    """The same work on one worker and on two; the larger run takes about WORKER_SECONDS."""
    harness.print_heading(
        "Two workers against one", "search", "one, s", "two, s", "speed-up", "outside tasks"
    )
    budgets = {
        "paper": ("--method paper --hidden 4 --cost mse --max-rounds 1 --samples", 4e6),
        "zoom": ("--method zoom --hidden 4 --chains", 8),
        "mcmc": ("--chains", 2),
        "anneal": ("--bits 2 --hidden 8 --chains", 4),
        "cascade": ("--hidden 2 --cascade balanced --chains", 4),
    }
    for name, (args, small) in budgets.items():
        with harness.write_temporary_csv(
            *harness.load_table("iris" if name == "paper" else "digits")
        ) as path:
            pilot = harness.train_by_command(path, *args.split(), small, "--workers", 1)
            budget = 2 * round(small * WORKER_SECONDS / pilot["seconds"] / 2)  # shared evenly
            with harness.use_all_cores():
                one, two = (
                    harness.train_by_command(path, *args.split(), budget, "--workers", n)
                    for n in (1, 2)
                )
        assert one["train_cost"] == two["train_cost"]
        idle = 1 - two["task_seconds"] / (2 * two["seconds"])
        harness.print_row(
            name, one["seconds"], two["seconds"], one["seconds"] / two["seconds"], f"{idle:.1%}"
        )


def measure_memory():
    harness.print_heading("Peak memory against N, on XOR", "N", "driver MB", "worker MB")
    with harness.write_temporary_csv(*harness.load_table("xor")) as path, harness.use_all_cores():
        for samples in ("1e7", "1e10"):
            args = f"--target y --method paper --hidden 2 --max-rounds 1 --samples {samples}"
            args += " --cost mse --workers 2"
            command = harness.build_command(
                "train", path, *args.split(), "--run", path.with_name(samples)
            )
            harness.print_row(samples, *harness.measure_peak_memory(command))


def measure_latencies():
    harness.print_heading("Waiting", "what", "seconds")
    iris, random = harness.load_table("iris"), np.random.default_rng(time.time_ns())
    with (
        harness.write_temporary_csv(*harness.load_table("breast_cancer")) as path,
        harness.use_all_cores(),
    ):
        directories = (path.with_name(f"run{n}") for n in range(9))
        harness.print_row("`mcdist --help`", harness.measure_seconds(lambda: run_command("--help")))
        default = harness.measure_seconds(
            lambda: run_command("train", path, "--target", "y", "--run", next(directories)), 3
        )
        harness.print_row("default `train`, 569 rows by 30, from the shell", default)
        harness.print_row(
            "`mcdist status`",
            harness.measure_seconds(lambda: run_command("status", path.with_name("run0"))),
        )
        with RunWriter.open_run(str(path.with_name("run0"))) as writer:
            last = writer.read_checkpoint()
            harness.print_row(
                "a checkpoint", harness.measure_seconds(lambda: writer.commit_checkpoint(last))
            )
        with tempfile.TemporaryDirectory() as cache:
            process_options = {"env": os.environ | {"MCDIST_CACHE_DIR": cache}, "cwd": cache}
            first = harness.measure_seconds(
                lambda: run_command("train", path, "--target", "y", **process_options), 1
            )
            harness.print_row("the same, as a machine's first run", first)
            width = int(random.integers(10, 30))
            with harness.write_temporary_csv(*make_classification(400, width)) as other:
                new = harness.measure_seconds(
                    lambda: run_command("train", other, "--target", "y", **process_options), 1
                )
            harness.print_row(f"then a table of another width ({width})", new)
    harness.print_row(
        "a warm `fit` on iris",
        harness.measure_seconds(lambda: mcdist.MonteCarloClassifier(random_state=0).fit(*iris)),
    )

    # The best tenth of random networks lie scattered, and make the full eight clusters.
    inputs = random.normal(size=(500, 9))
    settings = mcdist.TrainConfig(method="paper", hidden=9, keep=10_000, cost="error")
    (paper,) = build_network_setup(
        inputs, settings, inputs[:, 0] * inputs[:, 1] > 0
    ).create_searches()
    assert isinstance(paper, PaperSearch)
    best = DrawTask((0, 10**5), np.inf, np.inf, -np.inf).run_task(paper).best
    draws, problem = paper.generate_draws(best.indices), paper.problem
    clusterings = []
    taken = harness.measure_seconds(
        lambda: clusterings.append(
            find_clusters(draws, best.costs, problem.compute_costs, problem.align_draws)
        ),
        2,
    )
    harness.print_row(
        f"10,000 draws of 100 weights, 500 rows, into {len(clusterings[0])} clusters", taken
    )


def measure_custom_costs():
    harness.print_heading("The user's own cost, 10-4-1 on 442 rows", "cost", "candidates a second")
    costs = {
        "built-in `mae`": "mae",
        "`@per_row`, compiled": mcdist.per_row(lambda truth, y_pred: abs(truth - y_pred)),
        "plain NumPy": lambda truth, y_pred: np.abs(truth - y_pred).mean(),
    }
    options = {"hidden": 4, "method": "paper", "samples": 1e12, "time": 2, "workers": 1}
    for name, cost in costs.items():
        summary = mcdist.train(*harness.load_table("diabetes"), cost=cost, **options).summary
        harness.print_row(name, summary["samples"] / summary["seconds"])


def measure_many_classes():
    """Through a stored run, whose checkpoints count."""
    harness.print_heading(
        "1,000 classes", "model", "first progress, s", "Ctrl-C, s", "time in tasks"
    )
    table = make_blobs(20_000, 16, centers=1000, random_state=0)
    with harness.write_temporary_csv(*table) as path, harness.use_all_cores():
        for name, options in (("flat", []), ("cascade", ["--cascade", "balanced"])):
            args = ["train", path, "--target", "y", "--task", "classify", "--workers", 1, *options]
            for attempt in range(2):  # the first compiles
                directory = path.with_name(f"{name}{attempt}")
                waits = time_interruption(
                    harness.build_command(*args, "--run", directory), 15 * attempt
                )
            summary = mcdist.status(directory)
            harness.print_row(name, *waits, f"{summary['task_seconds'] / summary['seconds']:.0%}")


def time_interruption(command, seconds):
    """Return the seconds to the first progress line, and from a later SIGINT to the exit."""
    start_time = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "candidates" in line)
        first = time.monotonic() - start_time
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        start_time = time.monotonic()
        process.send_signal(signal.SIGINT)
        process.communicate()
    return first, time.monotonic() - start_time


def measure_large_file():
    harness.print_heading("A CSV file of a million rows and 20 columns", "what", "measured")
    inputs, labels = make_classification(10**6, 20, random_state=0)
    with harness.write_temporary_csv(inputs.round(6), labels) as path:
        directory = path.with_name("run")
        with harness.use_all_cores():
            args = harness.build_command(
                "train",
                path,
                "--target",
                "y",
                "--run",
                directory,
                "--hidden",
                8,
                "--time",
                4,
                "--workers",
                2,
            )
            harness.print_row(
                "a worker's peak MB (the table is 168 as float64)",
                harness.measure_peak_memory(args)[1],
            )
        harness.print_row(
            "`mcdist predict` with one network, from the shell, s",
            harness.measure_seconds(lambda: run_command("predict", directory, path), 2),
        )
        pandas_command = [
            sys.executable,
            "-c",
            "import pandas, sys; pandas.read_csv(sys.argv[1]).y.to_csv('/dev/null', index=False)",
            path,
        ]
        harness.print_row(
            "pandas reading it and writing one column, s",
            harness.measure_seconds(lambda: subprocess.run(pandas_command, check=True), 2),
        )
