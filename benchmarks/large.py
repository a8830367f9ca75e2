"""Large tables, on one core. Name the sections to run, or none for all.

million    100,000 and 1,000,000 rows, beside CatBoost and LightGBM
levels     the encoding of up to 1,000,000 rows with 100,000 levels
noise      test loss with an added column of 5,000 random levels
retrain    training from last month's model, beside a fresh fit
workers    two workers against one, on 100,000 rows: the default fit, and under a time limit
"""

import argparse
import ctypes
import pickle
import re
import warnings
from dataclasses import replace
from pathlib import Path

import harness
import accuracy
import numpy as np
import pandas as pd
import tables
from sklearn.datasets import make_classification

import mcdist
from mcdist.config import TrainConfig
from mcdist.runs.request import build_network_setup

TEST_ROWS = 100_000
WORKER_SECONDS = 400  # in all; for two workers, ten times the default fit of one
SMALL_BUSINESS_TABLES = ("hotel_rates", "loans", "txhousing", "bank")


def make_regression(row_count):
    """Return a smooth function of 8 of 10 columns, with 5% of its deviation as noise."""
    random = np.random.default_rng(0)
    inputs, directions = random.uniform(-1, 1, (row_count, 10)), random.normal(size=(2, 8, 6))
    first, second = inputs[:, :8] @ directions
    signal = (np.sin(first) * abs(second)).sum(axis=1)
    return inputs, signal + random.normal(0, 0.05 * signal.std(), row_count)


def make_split(kind, row_count):
    if kind == "regression":
        inputs, targets = make_regression(row_count + TEST_ROWS)
    else:
        inputs, targets = make_classification(
            row_count + TEST_ROWS, 20, n_informative=9, n_clusters_per_class=3, random_state=0
        )
    frame = pd.DataFrame(inputs).add_prefix("x")
    train, test = slice(row_count), slice(row_count, None)
    return tables.Split(
        frame[train], targets[train], frame[test], targets[test], kind != "regression"
    )


def measure_call(function, *arguments):
    """Return the result, the seconds, and the peak megabytes that the call adds to the process."""

    def read_peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    ctypes.CDLL(None).malloc_trim(0)  # else the call would reuse memory that is already counted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = read_peak()
    return *harness.time_call(function, *arguments), read_peak() - before


def train_model(split, **options):
    task = "classify" if split.has_classes else "regress"
    return mcdist.train(split.inputs, split.targets, task=task, **({"workers": 1} | options))


def compute_test_loss(run, split):
    predict = run.predict_proba if split.has_classes else run.predict
    return split.compute_loss(predict(split.test_inputs))


def compare_million_rows(kinds):
    columns = ("loss", "seconds", "peak MB", "experts", "model MB", "CatBoost", "LightGBM")
    harness.print_heading("Default settings", "table", "rows", *columns)
    for kind in kinds:
        for row_count in (100_000, 1_000_000):
            split = make_split(kind, row_count)
            run, seconds, peak = measure_call(train_model, split)
            loss, megabytes = compute_test_loss(run, split), len(pickle.dumps(run)) / 1e6
            peers = (
                "{loss:.4g}, {seconds:.0f} s".format(**accuracy.run_peer(peer, split))
                for peer in (tables.predict_catboost, tables.predict_lightgbm)
            )
            cells = (f"{loss:.4g}", seconds, f"{peak:.0f}", run.summary["expert_count"], megabytes)
            harness.print_row(kind, f"{row_count:,}", *cells, *peers)


def measure_levels(_):
    columns = ("rows", "levels", "encoding seconds", "peak MB", "seconds of the whole fit")
    harness.print_heading("A column of many levels, beside ten of numbers", *columns)
    for row_count in (100_000, 1_000_000):
        random, level_count = np.random.default_rng(0), row_count // 10
        codes, split = (
            random.integers(level_count, size=row_count),
            make_split("regression", row_count),
        )
        names = np.array([f"shop {code}" for code in range(level_count)], object)
        targets = (
            split.targets + random.normal(size=level_count)[codes] + random.normal(size=row_count)
        )
        split = replace(split, inputs=split.inputs.assign(shop=names[codes]), targets=targets)
        arguments = (split.inputs, TrainConfig(task="regress"), targets)
        _, seconds, peak = measure_call(build_network_setup, *arguments)
        total = harness.measure_seconds(lambda: train_model(split), 1)
        harness.print_row(f"{row_count:,}", f"{level_count:,}", seconds, f"{peak:.0f}", total)


def measure_noise(_):
    harness.print_heading("With 5,000 random levels", "table", "loss over that without them")
    for name in SMALL_BUSINESS_TABLES:
        split, random = tables.load_split(name, 0), np.random.default_rng(0)
        inputs, test_inputs = (
            frame.assign(noise=[f"level {code}" for code in random.integers(5000, size=len(frame))])
            for frame in (split.inputs, split.test_inputs)
        )
        noisy = replace(split, inputs=inputs, test_inputs=test_inputs)
        before, after = (compute_test_loss(train_model(item), item) for item in (split, noisy))
        harness.print_row(name, f"{after / before:.3f}")


def compare_retraining(split):
    """Return the time and the loss of a retrained model, over those of a fresh one."""
    rows, results = slice(len(split.targets) * 9 // 10), []
    start = train_model(replace(split, inputs=split.inputs[rows], targets=split.targets[rows]))
    for options in ({"start": start}, {}):
        run, seconds = harness.time_call(train_model, split, **options)
        results.append((seconds, compute_test_loss(run, split)))
    return np.divide(*results)


def measure_retraining(_):
    harness.print_heading(
        "From a model of 90% of the rows, over a fresh fit", "table", "loss", "time"
    )
    for name in (*SMALL_BUSINESS_TABLES, "casp_full"):
        ratios = [compare_retraining(tables.load_split(name, seed)) for seed in range(3)]
        time_ratio, loss_ratio = np.mean(ratios, axis=0)
        harness.print_row(name, f"{loss_ratio:.3f}", f"{time_ratio:.2f}")


def measure_workers(_):
    """Default fits make the same moves on any workers. Timed ones may choose other stages."""
    columns = ("budget", "seconds of one", "of two", "moves a second, two over one", "losses")
    harness.print_heading("Two workers against one", *columns)
    cases = {
        "default, 100,000 rows": (100_000, (None, None)),
        "default, 1,000,000 rows": (1_000_000, (None, None)),
        "--time, 100,000 rows": (100_000, (WORKER_SECONDS, WORKER_SECONDS / 2)),
    }
    for budget, (row_count, limits) in cases.items():
        split = make_split("regression", row_count)
        with harness.use_all_cores():
            runs = [train_model(split, workers=index + 1, time=limits[index]) for index in (0, 1)]
        one, two = (run.summary for run in runs)
        losses = ", ".join(f"{compute_test_loss(run, split):.3f}" for run in runs)
        ratio = two["samples"] / two["seconds"] / (one["samples"] / one["seconds"])
        harness.print_row(budget, one["seconds"], two["seconds"], ratio, losses)


if __name__ == "__main__":
    sections = {
        "million": compare_million_rows,
        "levels": measure_levels,
        "noise": measure_noise,
        "retrain": measure_retraining,
        "workers": measure_workers,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--kinds", nargs="+", default=["regression", "make_classification"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    harness.use_one_core()
    accuracy.warm_up(["default"])
    for name in args.sections:
        sections[name](args.kinds)
