"""Each feature's time through the command line, the API and the estimators, on one core.

python benchmarks/interfaces.py [ROWS ...]

The table is drawn afresh on every call. The API and the estimators get a data frame, and the
command line a CSV file, so its times include start-up, parsing and checkpoints.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from overheads import run_command

import mcdist

EXPLAINED_ROWS = 200
# For each feature of training: its target and its options.
FITS = {
    "a number": ("amount", {}),
    "eight classes": ("grade", {}),
    "counts with exposure": ("claims", {"cost": "poisson", "exposure": "years"}),
    "a monotonic column": ("amount", {"increasing": "x0"}),
}
TARGETS = {target for target, _ in FITS.values()}


def make_table(row_count):
    """Return numbers with missing values, a date, and categories of few and of many levels."""
    random = np.random.default_rng()
    numbers, days = random.normal(size=(row_count, 6)), random.integers(1000, size=row_count)
    signal = numbers[:, 0] + np.sin(2 * numbers[:, 1]) * numbers[:, 2] + np.sin(days / 58)
    table = pd.DataFrame(numbers.round(4)).add_prefix("x")
    table["x5"] = table["x5"].mask(random.random(row_count) < 0.1)
    table["day"] = np.datetime64("2024-01-01") + days
    for name, level_count in (("region", 30), ("shop", row_count // 20)):
        codes = random.integers(level_count, size=row_count)
        table[name] = [f"{name} {code}" for code in codes]
        signal += random.normal(0, 0.3, level_count)[codes]
    years = random.uniform(0.5, 2, row_count).round(2)
    amount = (signal + random.normal(0, 0.3, row_count)).round(4)
    grade = pd.qcut(amount, 8, list("ABCDEFGH")).astype(str)
    claims = random.poisson(years * np.exp(signal / 3))
    return table.assign(years=years, amount=amount, grade=grade, claims=claims)


def print_times(feature, *calls):
    """Print the seconds of each of `calls`, of which those that an interface lacks are None."""
    harness.print_row(
        feature, *(harness.measure_seconds(call, 1) if call else "" for call in calls)
    )


def measure_fit(feature, table, target, directory, options, start=(None, None, None)):
    """Return the run's directory, the run and the estimator. `start` is an earlier result."""
    inputs, path, fitted = table.drop(columns=list(TARGETS)), directory / f"{feature}.csv", {}
    inputs.assign(y=table[target]).to_csv(path, index=False)
    arguments = [
        f"--{name}={value}" for name, value in (options | {"start": start[0]}).items() if value
    ]
    arguments += ["--target=y", "--workers=1", f"--run={directory / feature}"]
    kind = mcdist.MonteCarloClassifier if target == "grade" else mcdist.MonteCarloRegressor
    estimator = kind(n_jobs=1, start=start[2], **options)
    print_times(
        f"train: {feature}",
        lambda: run_command("train", path, *arguments),
        lambda: fitted.update(
            run=mcdist.train(inputs, table[target], workers=1, start=start[1], **options)
        ),
        lambda: estimator.fit(inputs, table[target]),
    )
    return directory / feature, fitted["run"], estimator


def measure_features(row_count, directory):
    harness.print_heading(f"Seconds, on {row_count:,} rows", "", "command line", "API", "estimator")
    table = make_table(row_count)
    models = [
        measure_fit(feature, table, target, directory, options)
        for feature, (target, options) in FITS.items()
    ]
    measure_fit("from an earlier model", table, "amount", directory, {}, models[0])
    (location, run, estimator), inputs = models[0], table.drop(columns=list(TARGETS))
    path, sample_path = directory / "a number.csv", directory / "sample.csv"
    sample = inputs[:EXPLAINED_ROWS]
    sample.to_csv(sample_path, index=False)
    print_times(
        "predict, with intervals",
        lambda: run_command("predict", location, path, "--interval=0.9"),
        lambda: run.predictions(inputs, interval=0.9),
        lambda: estimator.predict(inputs, interval=0.9),
    )
    print_times(
        f"explain {EXPLAINED_ROWS} rows",
        lambda: run_command("explain", location, sample_path),
        lambda: run.explain(sample),
        lambda: estimator.explain(sample),
    )
    print_times(
        "importance",
        lambda: run_command("importance", location),
        run.importance,
        lambda: estimator.feature_importances_,
    )
    for name in ("report.html", "model.json", "model.onnx", "model.c"):
        command, output = "report" if name == "report.html" else "export", directory / name
        function = mcdist.write_report if command == "report" else mcdist.export_model
        print_times(
            f"{command}: {output.suffix}",
            lambda: run_command(command, location, "-o", output),
            lambda: function(run, output.with_stem("api")),
            None,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    harness.use_one_core()
    print("The first size includes compiling and imports, so it is run twice.")
    row_counts = [int(argument) for argument in sys.argv[1:]] or [1000, 50_000]
    for row_count in (row_counts[0], *row_counts):
        with tempfile.TemporaryDirectory() as directory:
            measure_features(row_count, Path(directory))
