"""Cascades beside a flat network of as many weights, at equal time on one core."""

import harness
import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import mcdist

SECONDS, UNITS = 20, 8


def iter_tables():
    yield "digits", harness.load_table("digits", False), 5
    shape = {"n_informative": 12, "n_classes": 26, "n_clusters_per_class": 1, "class_sep": 2}
    yield "26 classes", make_classification(20000, 16, **shape, random_state=0), 1


def measure_test_error(inputs, targets, seed, **options):
    parts = train_test_split(inputs, targets, test_size=0.3, random_state=seed, stratify=targets)
    options |= {"activation": "step", "time": SECONDS, "seed": seed, "workers": 1}
    run = mcdist.train(parts[0], parts[2], task="classify", **options)
    return 100 * np.mean(run.predict(parts[1]) != parts[3])


if __name__ == "__main__":
    harness.use_one_core()
    title = f"Test error %, step units, {SECONDS} s"
    harness.print_heading(
        title, "table", "method", "balanced", "chain", "flat", "flat network's units"
    )
    for name, (inputs, targets), splits in iter_tables():
        columns, classes = inputs.shape[1], targets.max() + 1
        weights = (classes - 1) * (UNITS * (columns + 2) + 1)
        units = round((weights - classes) / (columns + 1 + classes))
        models = [{"cascade": cascade, "hidden": UNITS} for cascade in ("balanced", "chain")]
        for method in ("mcmc", "zoom"):
            errors = [
                np.mean(
                    [
                        measure_test_error(inputs, targets, seed, method=method, **model)
                        for seed in range(splits)
                    ]
                )
                for model in [*models, {"hidden": units}]
            ]
            harness.print_row(name, method, *errors, units)
