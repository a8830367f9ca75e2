"""How often 95% credible intervals hold the true weights, over 200 simulated tables. Not timed."""

import harness
import numpy as np

import mcdist

TABLES = 200


def check_coverage(task, seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(100, 500), random.integers(2, 9)
    inputs, truth = random.normal(size=(rows, columns)), random.normal(size=columns + 1) / 2
    sums = inputs @ truth[:-1] + truth[-1]
    if task == "regress":
        targets = sums + random.normal(size=rows)
    else:
        targets = sums + random.logistic(size=rows) > 0
    run = mcdist.train(inputs, targets, task=task, hidden=0, scale=False, seed=seed, workers=1)
    table = run.weights()
    return (table["credible_low"] < truth) & (truth < table["credible_high"])


if __name__ == "__main__":
    harness.print_heading("Credible intervals", "model", "true weights covered")
    for name, task in (("linear", "regress"), ("logistic", "classify")):
        is_covered = np.concatenate([check_coverage(task, seed) for seed in range(TABLES)])
        harness.print_row(name, f"{is_covered.mean():.1%}")
