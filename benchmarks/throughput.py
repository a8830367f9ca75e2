"""Candidates a second, through the command line, beside NumPy and JAX on the same core."""

import time

import harness
import numba
import numpy as np
from array_costs import REGRESSION, Case
from array_samplers import measure_best_rate

from mcdist.api import build_network_setup
from mcdist.config import TrainConfig
from mcdist.kernel.lanes import Memory, Variable, emit_loop
from mcdist.kernel.layers import get_register_width
from mcdist.kernel.pointers import define_intrinsic
from mcdist.methods.problem import Problem
from mcdist.model.activations import ACTIVATIONS
from mcdist.model.costs import COSTS

SECONDS = 3
COLUMNS = ("case", "NumPy", "JAX", "mcdist", "times the faster")


def build_options(case):
    matrix = {"matrix": 1 - np.eye(case.classes)} if case.cost == "matrix" else {}
    return case.options | matrix | {"method": "paper", "validation": 0}


def build_problem(case) -> Problem:
    return (
        build_network_setup(case.inputs, TrainConfig(**build_options(case)), case.targets)
        .create_searches()[0]
        .problem
    )


def measure_mcdist_rate(case):
    with harness.write_temporary_csv(case.inputs, case.targets) as path:
        args = ["--hidden", ",".join(map(str, case.hidden)), "--activation", case.activation]
        args += ["--cost", case.cost, "--task", case.options["task"], "--no-scale"]
        args += ["--positive", 1] * (case.classes == 2)
        if case.cost == "matrix":
            matrix = path.with_name("matrix.csv")
            labels = ",".join(map(str, range(case.classes)))
            rows = np.c_[np.arange(case.classes), 1 - np.eye(case.classes)]
            np.savetxt(matrix, rows, "%d", ",", header=f"true,{labels}", comments="")
            args += ["--matrix", matrix]
        search = ["--method", "paper", "--samples", "1e12", "--keep", 100, "--time", SECONDS]
        summary = harness.train_by_command(path, *args, *search, "--workers", 1)
    return summary["samples"] / summary["seconds"]


def compare_cases(cases):
    ratios = []
    for case in cases:
        peers = [measure_best_rate(case, library) for library in ("numpy", "jax")]
        for _, weights, cost in peers:  # they do the same job; only their ties may differ
            mcdist_cost = build_problem(case).compute_costs(weights[None])[0]
            assert np.isclose(cost, mcdist_cost, 0.01, 1e-3) or case.cost == "auc", (
                case.name,
                cost,
                mcdist_cost,
            )
        rates = [peer[0] for peer in peers] + [measure_mcdist_rate(case)]
        ratios.append(rates[2] / max(rates[:2]))
        harness.print_row(case.name, *rates, ratios[-1])
    harness.print_row("geometric mean", "", "", "", harness.compute_geometric_mean(ratios))


def measure_fixed_cases():
    harness.print_heading("Four fixed cases", *COLUMNS)
    compare_cases(
        [
            Case("XOR 2-2-1, tanh, mse", *harness.load_table("xor"), (2,), "tanh", "mse", 0),
            Case("iris 4-4-3, tanh, mse", *harness.load_table("iris"), (4,), "tanh", "mse", 3),
            Case(
                "breast cancer 30-4-1, step, error",
                *harness.load_table("breast_cancer"),
                (4,),
                "step",
                "error",
                2,
            ),
            Case(
                "digits 64-8-10, tanh, mse", *harness.load_table("digits"), (8,), "tanh", "mse", 10
            ),
        ]
    )


def make_random_case(random, cost, activation, rows=None):
    rows = rows or int(np.exp(random.uniform(np.log(12), np.log(100_000))))
    classes = (
        0 if cost in REGRESSION else 2 if cost in ("f1", "auc") else int(random.choice([2, 3, 6]))
    )
    while True:
        hidden = tuple(int(2 ** random.uniform(1, 5.5)) for _ in range(random.integers(1, 4)))
        inputs = random.normal(size=(rows, int(2 ** random.uniform(1, 6.5)))).round(4)
        scores = np.tanh(inputs @ random.normal(size=inputs.shape[1])) + random.normal(0, 0.3, rows)
        targets = scores.argsort().argsort() * classes // rows if classes else scores.round(4)
        case = Case("", inputs, targets, hidden, activation, cost, classes)
        if 9 <= case.weights <= 5000:
            name = f"{'-'.join(map(str, case.sizes))}, {activation}, {cost}, {rows:,} rows"
            return Case(name, inputs, targets, hidden, activation, cost, classes)


def measure_random_cases():
    """Every cost and activation at least once, on shapes that differ from run to run."""
    seed = time.time_ns() % 10**6
    random = np.random.default_rng(seed)
    harness.print_heading(f"Twenty random cases (seed {seed})", *COLUMNS)
    in_kernel = [name for name, cost in COSTS.items() if cost.build_head]
    costs = np.resize(random.permutation(in_kernel), 20)
    activations = np.resize(random.permutation(list(ACTIVATIONS)), 20)
    compare_cases(
        make_random_case(random, str(a), str(b)) for a, b in zip(costs, activations, strict=True)
    )


@define_intrinsic
def _multiply_and_add(count, address):
    memory = Memory.from_address(address)
    factor, *totals = (Variable(memory.load(offset, get_register_width())) for offset in range(13))
    for _ in emit_loop(count.builder, count):
        for total in totals:
            total.set(factor.get().fma(factor.get(), total.get()))
    memory.store(0, sum(total.get() for total in totals))


@numba.njit
def multiply_and_add(count, numbers):
    _multiply_and_add(count, numbers.ctypes.data)


def measure_peak():
    harness.print_heading("With abandoning off", "network", "GFLOP/s", "fraction of the peak")
    numbers, count = np.zeros(64, "f4"), 10**8
    peak_gflops = (
        24
        * get_register_width()
        * count
        / harness.measure_seconds(lambda: multiply_and_add(count, numbers))
        / 1e9
    )
    harness.print_row("fused multiply-adds alone", peak_gflops, 1.0)
    for units in (8, 64):
        case = Case("", *harness.load_table("digits"), (units,), "tanh", "mse", 10)
        weights = np.random.default_rng(0).normal(size=(1024, case.weights)).astype("f4")
        costs = build_problem(case).compute_costs
        flops = (
            2
            * 74
            * units
            * len(case.inputs)
            * 1024
            / harness.measure_seconds(lambda: costs(weights))
            / 1e9
        )
        harness.print_row(f"64-{units}-10, tanh, mse", flops, flops / peak_gflops)


def measure_rows():
    harness.print_heading(
        "Time against rows, 20-8-1, abandoning off", "rows", "µs a candidate", "growth"
    )
    random, before = np.random.default_rng(0), np.nan
    for count in 10 ** np.arange(3, 7):
        inputs = random.normal(size=(count, 20))
        case = Case("", inputs, 1 * (inputs[:, 0] > 0), (8,), "tanh", "log-loss", 2)
        weights = random.normal(size=(max(128, 10**7 // count), case.weights)).astype("f4")
        costs = build_problem(case).compute_costs
        microseconds = 1e6 * harness.measure_seconds(lambda: costs(weights)) / len(weights)
        harness.print_row(f"{count:,}", microseconds, microseconds / before)
        before = microseconds
