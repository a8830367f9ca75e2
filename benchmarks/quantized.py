"""Integer networks against their peers. Errors are percentages of the test rows.

    python benchmarks/quantized.py brevitas digits emlearn [--splits 5] [--activation sign]
    python benchmarks/quantized.py published --data DIRECTORY
    python benchmarks/quantized.py timed

DIRECTORY holds the UCI tables cardio.csv, pendigits.csv and wine-white.csv, without headers and
with the class last. Only `timed` needs an idle machine. The peers' other results are cached under
$BENCH_CACHE. Each peer's settings are the best on the test rows, which favours it.
"""

import argparse
import functools
import itertools
import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import quantized_peers as peers
import tables
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mcdist
from mcdist.config import TrainConfig
from mcdist.runs.request import build_network_setup

# The schedules were tuned on others: phoneme, vehicle, satimage, OJ, attrition and digits.
TABLES = ("magic", "segment", "penbased", "spam7", "cells", "mlc_churn", "credit_data", "hpc_data")
SHAPES = list(itertools.product((8, 16), (2, 4)))  # units and bits
BUDGETS = (128, 512, 2048)
# The table, our options, and the accuracy in Armeniakos et al. (2022) or Mrazek et al. (2025).
PUBLISHED = (
    ("cardio", {"hidden": 3, "bits": 4}, 88.7),
    ("pendigits", {"hidden": 5, "bits": 4}, 94.0),
    ("wine-white", {"hidden": 4, "bits": 4}, 54.0),
    ("wine-white", {"hidden": 12, "bits": 2, "input_bits": 3}, 52.2),
    ("wine-white", {"hidden": 12, "bits": 2, "input_bits": 3, "activation": "sign"}, 52.2),
)

load_split = functools.lru_cache(8)(tables.load_split)


def split_rows(inputs, labels, seed):
    inputs, test_inputs, labels, test_labels = train_test_split(
        inputs, labels, test_size=0.3, random_state=seed
    )
    return tables.Split(inputs, labels, test_inputs, test_labels, True)


def measure_error(split, **options):
    run = mcdist.train(
        split.inputs, split.targets, task="classify", cost="error", workers=1, **options
    )
    return 100 * np.mean(run.predict(split.test_inputs) != split.test_targets)


def quantise_split(split):
    """Return the split with the quantised inputs that mcdist's networks get."""
    setup = build_network_setup(split.inputs, TrainConfig(task="classify", bits=2), split.targets)
    levels = setup.architecture.encoding.read_inputs
    return levels(split.inputs), split.targets, levels(split.test_inputs), split.test_targets


def find_best_rate(name, *shape):
    """Return Brevitas's best learning rate on the first split."""
    first = quantise_split(load_split(name, 0))
    return min(peers.RATES, key=lambda rate: _measure_brevitas_error(first, *shape, rate))


def _measure_brevitas_error(rows, *settings):
    return 100 * peers.call_cached(peers.train_brevitas, rows, *settings)["error"]


def print_pairs(name, pairs):
    """Print a row of (mcdist's value, the peer's value) pairs."""
    cells = [f"{mcdist_result:.1f} / {peer_result:.1f}" for mcdist_result, peer_result in pairs]
    harness.print_row(
        name,
        *cells,
        f"{np.mean([mcdist_result - peer_result for mcdist_result, peer_result in pairs]):+.2f}",
    )


def compare_brevitas(args):
    titles = (f"{units} units, {bits} bits" for units, bits in SHAPES)
    title = f"mcdist / Brevitas, {args.activation} units, {args.splits} splits"
    harness.print_heading(title, "table", *titles, "difference")
    means = []
    for name in args.tables:
        splits, pairs = [load_split(name, seed) for seed in range(args.splits)], []
        for units, bits in SHAPES:
            shape = (units, bits, args.activation)
            rate = find_best_rate(name, *shape)
            peer_result = [
                _measure_brevitas_error(quantise_split(split), *shape, rate) for split in splits
            ]
            options = {"hidden": units, "bits": bits, "activation": args.activation}
            pairs.append(
                (
                    np.mean([measure_error(split, **options) for split in splits]),
                    np.mean(peer_result),
                )
            )
        print_pairs(name, pairs)
        means.append(pairs)
    print_pairs("mean", np.mean(means, axis=0))


def measure_digits(args):
    harness.print_heading(f"Digits, ternary, sign units, {args.splits} splits", "shape", "error")
    splits = [split_rows(*load_digits(return_X_y=True), seed) for seed in range(args.splits)]
    for units in (8, 32):
        errors = [measure_error(split, hidden=units, bits=2, activation="sign") for split in splits]
        harness.print_row(f"64-{units}-10", f"{np.mean(errors):.2f}")


def compare_published(args):
    title = f"Accuracy on the published split, over {args.splits} seeds"
    harness.print_heading(title, "table", "options", "mcdist", "published")
    for name, options, accuracy in PUBLISHED:
        frame = pd.read_csv(args.data / f"{name}.csv", header=None)
        split = split_rows(frame.iloc[:, :-1].to_numpy(), frame.iloc[:, -1].to_numpy(), 42)
        errors = [measure_error(split, seed=seed, **options) for seed in range(args.splits)]
        harness.print_row(name, options, f"{100 - np.mean(errors):.1f}", accuracy)


def compare_emlearn(args):
    titles = (f"{max_bytes:,} bytes" for max_bytes in BUDGETS)
    harness.print_heading(f"mcdist / emlearn, {args.splits} splits", "table", *titles, "difference")
    means = []
    for name in args.tables:
        splits, pairs = [load_split(name, seed) for seed in range(args.splits)], []
        for max_bytes in BUDGETS:
            peer_result = []
            for split in splits:
                inputs, test_inputs = split.to_numeric()
                rows = (inputs, split.targets, test_inputs, split.test_targets)
                peer_result.append(peers.call_cached(peers.train_trees, rows, max_bytes))
            mcdist_result = np.mean([measure_error(split, max_bytes=max_bytes) for split in splits])
            pairs.append((mcdist_result, 100 * pd.DataFrame(peer_result).mean().min()))
        print_pairs(name, pairs)
        means.append(pairs)
    print_pairs("mean", np.mean(means, axis=0))


def compare_times(args):
    """Time mcdist's full call against Brevitas's training loop at one of its three rates."""
    harness.use_one_core()
    shapes = (SHAPES[0], SHAPES[-1])
    titles = (f"{units} units, {bits} bits" for units, bits in shapes)
    harness.print_heading(
        f"Seconds, mcdist / Brevitas, {args.activation} units", "table", *titles, "difference"
    )
    for name in ("segment", "spam7"):  # compiles the kernels, for many classes and for two
        measure_error(load_split(name, 0), bits=2, activation=args.activation, sweeps=2)
    means = []
    for name in args.tables:
        split, pairs = load_split(name, 0), []
        for units, bits in shapes:
            start_time = time.perf_counter()
            measure_error(split, hidden=units, bits=bits, activation=args.activation)
            mcdist_result = time.perf_counter() - start_time
            peer_result = peers.train_brevitas(
                quantise_split(split), units, bits, args.activation, peers.RATES[1]
            )
            pairs.append((mcdist_result, peer_result["seconds"]))
        print_pairs(name, pairs)
        means.append(pairs)
    print_pairs("mean", np.mean(means, axis=0))


if __name__ == "__main__":
    sections = {
        "brevitas": compare_brevitas,
        "digits": measure_digits,
        "published": compare_published,
        "emlearn": compare_emlearn,
        "timed": compare_times,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="+", choices=sections)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--activation", choices=("sign", "relu"), default="sign")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--data", type=Path, default=Path())
    arguments = parser.parse_args()
    print(harness.describe_hardware())
    for section in arguments.sections:
        sections[section](arguments)
