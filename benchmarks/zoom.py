"""How soon zoom reaches the training cost that other gradient-free optimisers reach in 2 s."""

import harness
import numpy as np
import tables
from array_costs import Case, build_cost
from optimisers import BOUND, PEERS, Setting, run_search
from sklearn.preprocessing import scale

import mcdist

SECONDS, SEEDS, PILOT_SECONDS = 2.0, range(1, 4), 0.4
ROWS = 1000  # zoom scores row subsamples and the peers do not, which more rows would reward
SETTINGS = [Setting(32, 0.1, 0.3), Setting(32, 0.2, 0.03), Setting(64, 0.1, 0.1)]
# Zoom was tuned on none of these tables.
TASKS = [
    ("credit_data", 4, "tanh", "f1"),
    ("attrition", 4, "tanh", "auc"),
    ("HMDA", 4, "tanh", "balanced-error"),
    ("magic", 8, "tanh", "error"),
    ("OJ", 4, "step", "error"),
    ("segment", 8, "step", "error"),
    ("concrete", 4, "tanh", "max-error"),
    ("Computers", 4, "tanh", "median-ae"),
]


def build_case(name, units, activation, cost):
    split = tables.load_split(name, seed=0)
    inputs, targets = scale(split.to_numeric()[0][:ROWS]), split.targets[:ROWS]
    classes = int(targets.max()) + 1 if split.has_classes else 0
    targets = targets if classes else scale(targets)
    return Case(
        f"{name}, {activation}, {cost}", inputs, targets, (units,), activation, cost, classes
    )


def train_zoom(case, seed, **budget) -> mcdist.Run:
    options = {"method": "zoom", "validation": 0, "bounds": BOUND, "workers": 1, "seed": seed}
    return mcdist.train(case.inputs, case.targets, **case.options, **options, **budget)


def build_problem(case):
    """Return mcdist's problem for `case`, after checking that its losses match the peers'."""
    problem = train_zoom(case, 0, time=0.01).setup.create_searches()[0].problem
    draws = np.random.default_rng(0).normal(0, 0.3, (8, case.weights)).astype("f4")
    for variant, is_surrogate in [(case, False), (case.surrogate, True)]:
        expected = problem.get_scorer(surrogate=is_surrogate).compute_costs(draws)
        np.testing.assert_allclose(build_cost(np, variant)(draws), expected, rtol=0.02)
    return problem


def get_seconds_to_cost(run, cost):
    """Return when `run` reached `cost`, slightly late, because history is recorded per task."""
    seconds, _, costs = run.history.T
    return seconds[costs <= cost + 1e-6].min(initial=np.inf)


def run_peer(peer, case, problem):
    """Return each seed's (seconds, best cost) for `peer`. A pilot run chooses its settings."""

    def run_pilot(optimiser):
        seconds, cost = run_search(optimiser, case, problem, 0, PILOT_SECONDS)[-1]
        return cost, seconds

    best = min((peer(case.weights, setting) for setting in SETTINGS), key=run_pilot)
    return np.array([run_search(best, case, problem, seed, SECONDS)[-1] for seed in SEEDS])


def compare_optimisers():
    columns = [f"{name}: cost, times sooner" for name in PEERS]
    harness.print_heading("Zoom against other optimisers", "task", "mcdist's cost", *columns)
    ratios, behind = {name: [] for name in PEERS}, dict.fromkeys(PEERS, 0)
    for task in TASKS:
        case = build_case(*task)
        problem = build_problem(case)
        runs = [train_zoom(case, seed, time=SECONDS) for seed in SEEDS]
        mcdist_cost, cells = np.mean([run.summary["train_cost"] for run in runs]), []
        for name, peer in PEERS.items():
            seconds, costs = run_peer(peer, case, problem).T
            needed = np.array(list(map(get_seconds_to_cost, runs, costs)))
            # A cost that we never reach counts as reached ten times later.
            sooner = np.where(needed < np.inf, seconds / needed, 0.1)
            ratios[name] += list(sooner)
            behind[name] += int(mcdist_cost > costs.mean() + 1e-6)
            cells.append(f"{costs.mean():.3g}, {harness.compute_geometric_mean(sooner):.3g}")
        harness.print_row(case.name, mcdist_cost, *cells)
    harness.print_row("geometric mean", "", *map(harness.compute_geometric_mean, ratios.values()))
    harness.print_row("tasks on which mcdist ends behind", "", *behind.values())


def measure_hard_fits():
    harness.print_heading(
        "Hard fits", "task", "chains", "target cost", "seeds that reach it", "median seconds"
    )
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 3))
    exact = np.tanh(inputs @ random.normal(size=(3, 3)) + random.normal(size=3))
    teacher = Case("3-3-1 tanh", inputs, exact @ random.normal(size=3), (3,), "tanh", "mse", 0)
    for case, chains, target_cost in [
        (Case("XOR, 2 step units", *harness.load_table("xor"), (2,), "step", "error", 2), 8, 0),
        (
            Case("parity, 4 step units", *harness.load_table("parity4"), (4,), "step", "error", 2),
            40,
            0,
        ),
        (teacher, 8, 1e-8),
    ]:
        runs = [train_zoom(case, seed, chains=chains).summary for seed in range(10)]
        success_count = sum(run["train_cost"] <= target_cost for run in runs)
        seconds = float(np.median([run["seconds"] for run in runs]))
        harness.print_row(
            case.name, chains, target_cost, f"{success_count} of {len(runs)}", seconds
        )
