"""Write format-2-runs.tar.xz. This script runs against commit 1a604e1 (release 0.2.0) only.

It patches that commit's private names, so leave it out of renames. It records how the archive was
made; an archive written by later code would not test compatibility. From outside any checkout:

    PYTHONPATH=CHECKOUT_OF_1a604e1 python make_format_2_runs.py OUTPUT.tar.xz

The archive holds the input tables, functions.py, runs/NAME, pickles/NAME.pickle and expected.json.
"""

import contextlib
import hashlib
import io
import json
import lzma
import os
import pickle
import shutil
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import mcdist
from mcdist import stored
from mcdist.runtime import driver

FUNCTIONS_SOURCE = """\
import numpy as np

import mcdist


@mcdist.per_row
def asymmetric_loss(truth, prediction):
    return 3 * (truth - prediction) if prediction < truth else prediction - truth


def softsign(z):
    return z / (1 + np.abs(z))


def quadratic(x):
    return 1 + (x[0] - 1) ** 2 + 4 * (x[1] + 2) ** 2
"""
COST_MATRIX = ",no,yes\nno,0,2\nyes,0.5*amount,0\n"
INPUT_COLUMNS = ["x", "outliers", "amount", "color", "flag", "grade"]

# Other runs read only `x` and `color`, since a report's time grows with the column count.
ALL_INPUTS = {"categorical": "grade"}
REGRESSION = {"target": "y"}
BINARY = {"target": "label"}
MULTICLASS = {"target": "kind"}
MATRIX = BINARY | {"cost": "matrix", "matrix": "costs.csv"}
SHARPE = {"target": "return", "cost": "sharpe", "ordered": True, "transaction_cost": 0.001}
WEIGHTED = {"row_weight": "weight"}
CUSTOM_COST = REGRESSION | {"cost": "functions.py:asymmetric_loss"}
RESAMPLED = {"cv": 2, "shuffles": 2}

MCMC = {"method": "mcmc", "sweeps": 60, "chains": 3, "vote": 6}
SINGLE = {"method": "mcmc", "sweeps": 60, "chains": 2, "hidden": 3}
LINEAR = SINGLE | {"hidden": 0}
TIMED = {"method": "mcmc", "time": 0.6, "chains": 2, "vote": 4}
ANNEAL = {"bits": 4, "hidden": 3, "sweeps": 30, "chains": 2}
ZOOM = {"method": "zoom", "hidden": 2, "chains": 2}
PAPER = {"method": "paper", "hidden": 2, "samples": 4000, "keep": 12, "max_rounds": 4}
PERCEPTRON = {"method": "perceptron", "max_rounds": 30}
MINIMIZE = {"cost": "functions.py:quadratic", "bounds": [[-5, 5], [-5, 5]]}


def make_table(row_count, seed):
    generator = np.random.default_rng(seed)
    x, z, noise, other_noise = generator.normal(size=(4, row_count))
    color = generator.choice(["red", "green", "blue"], row_count)
    flag = generator.random(row_count) < 0.5
    grade = generator.choice([0.1, 0.25, 2.5], row_count)
    score = 2 * np.tanh(x) + 0.5 * z + (color == "red") - flag + 0.4 * grade
    table = pd.DataFrame(
        {
            "x": x,
            "outliers": z,
            "amount": np.exp(1 + generator.normal(size=row_count)),
            "color": color,
            "flag": flag,
            "grade": grade,
            "weight": generator.integers(1, 5, row_count),
            "y": 50 + 10 * (score + 0.5 * noise),
            "y2": z - x + 0.5 * other_noise,
            "return": 0.01 * (x + 2 * noise),
            "label": np.where(score + 0.7 * noise > 0.2, "yes", "no"),
            "kind": np.array(["a", "b", "c"])[np.digitize(score + 0.5 * noise, [-0.6, 1.1])],
        }
    ).round(4)
    table.loc[3::70, "outliers"] = 99999
    table.loc[5::23, "x"] = np.nan
    table.loc[7::29, "color"] = None
    return table


def write_inputs():
    training_table, new_table = make_table(160, seed=0), make_table(12, seed=1)
    new_table.loc[0, "color"] = "unknown"
    new_table.loc[1, ["x", "amount"]] = 6, 500  # beyond the training range
    new_table.loc[2, "outliers"] = -99999
    training_table.to_csv("train.csv", index=False)
    pd.concat([training_table[:8], new_table]).to_csv("predict.csv", index=False)
    Path("costs.csv").write_text(COST_MATRIX)
    Path("functions.py").write_text(FUNCTIONS_SOURCE)


# Each pause condition takes the state of the run's last search: its folds and shuffles if it has
# any, else its last node.
def match_mcmc_progress(chain_index, fraction):
    def condition(state):
        chains = state.batch.chains[chain_index:]
        return chains and fraction <= state.batch.share_done(chains[0]) < 1

    return condition


def match_anneal_progress(is_final, fraction):
    def condition(state):
        return bool(state.choice) == is_final and any(
            fraction <= chain.legs / chain.course.legs < 1 for chain in state.chains[1:]
        )

    return condition


def is_in_second_batch(state):
    return state.earlier and state.batch.chains


def is_in_fold(state):
    return state.ended and any(fit.number == 1 and fit.steps > 1 for fit in state.paused)


def is_in_shuffle(state):
    return any(fit.number >= 3 and fit.steps > 1 for fit in state.paused)


def list_finished_runs():
    return {
        "mcmc-default-regression": REGRESSION | ALL_INPUTS,
        "mcmc-default-binary": BINARY | ALL_INPUTS | {"test": 0.2},
        "mcmc-multiclass-weighted": MCMC | MULTICLASS | WEIGHTED | {"activation": "relu"},
        "mcmc-regression-weighted": MCMC | REGRESSION | WEIGHTED,
        "mcmc-two-targets": MCMC | {"target": ["y", "y2"]},
        "mcmc-linear-regression": LINEAR | REGRESSION,
        "mcmc-linear-binary": LINEAR | BINARY,
        "mcmc-single-mae": SINGLE | REGRESSION | {"cost": "mae"},
        "mcmc-pinball": MCMC | REGRESSION | {"cost": "pinball", "quantile": 0.9},
        "mcmc-matrix": MCMC | MATRIX,
        "mcmc-cascade": MCMC | MULTICLASS | {"cascade": "chain"},
        "mcmc-custom-functions": MCMC | CUSTOM_COST | {"activation": "functions.py:softsign"},
        "mcmc-ordered-resampled": MCMC | REGRESSION | RESAMPLED | {"ordered": True, "gap": 2},
        "mcmc-timed": TIMED | REGRESSION,
        "anneal-regression": ANNEAL | REGRESSION | ALL_INPUTS | {"vote": 2},
        "anneal-matrix": ANNEAL | MATRIX | {"bits": 2, "activation": "sign"},
        "anneal-cascade": MULTICLASS | {"max_bytes": 100, "sweeps": 20, "cascade": "balanced"},
        "zoom-regression": ZOOM | REGRESSION | {"polish": True},
        "zoom-binary-resampled": ZOOM | BINARY | RESAMPLED | {"vote": 2},
        "zoom-sharpe": ZOOM | SHARPE | {"periods": 252},
        "paper-regression": PAPER | REGRESSION | {"save_samples": True},
        "delta-weighted": BINARY | WEIGHTED | {"method": "delta"},
        "perceptron-cascade": PERCEPTRON | MULTICLASS | {"cascade": "balanced"},
        "minimize-zoom": MINIMIZE | {"chains": 2},
    }


def list_paused_runs():
    """Return the options and the pause condition of each paused run, by name."""
    runs = {}
    for task_name, task in {"regression": REGRESSION, "binary": BINARY}.items():
        runs |= {
            f"mcmc-{task_name}-warmup": (MCMC | task, match_mcmc_progress(0, 0.1)),
            f"mcmc-{task_name}-holdout": (MCMC | task, match_mcmc_progress(1, 0.42)),
            f"mcmc-{task_name}-sampling": (MCMC | task, match_mcmc_progress(1, 0.8)),
            f"mcmc-{task_name}-cooling": (SINGLE | task, match_mcmc_progress(1, 0.88)),
        }
    sampling = match_mcmc_progress(1, 0.8)
    return runs | {
        "mcmc-regression-not-started": (MCMC | REGRESSION, lambda state: True),
        "mcmc-linear-regression-sampling": (LINEAR | REGRESSION, sampling),
        "mcmc-pinball-sampling": (
            MCMC | REGRESSION | {"cost": "pinball", "quantile": 0.8},
            sampling,
        ),
        "mcmc-custom-cost-sampling": (MCMC | CUSTOM_COST, sampling),
        "mcmc-weighted-sampling": (MCMC | BINARY | WEIGHTED, sampling),
        "mcmc-cascade-mid-segment": (
            MCMC | MULTICLASS | {"cascade": "chain", "sweeps": 800, "chains": 1},
            lambda state: any(chain.leg > 40 and chain.leg_share for chain in state.batch.chains),
        ),
        "mcmc-regression-timed-second-batch": (TIMED | REGRESSION, is_in_second_batch),
        "mcmc-binary-timed-extension": (
            TIMED | BINARY,
            lambda state: state.batch and state.batch.plan.is_extension and state.batch.done > 0,
        ),
        "mcmc-regression-fold": (MCMC | REGRESSION | ALL_INPUTS | {"cv": 3}, is_in_fold),
        "mcmc-binary-shuffle": (MCMC | BINARY | RESAMPLED, is_in_shuffle),
        "anneal-pilots": (ANNEAL | BINARY, match_anneal_progress(False, 0.4)),
        "anneal-before-rounding": (ANNEAL | MULTICLASS, match_anneal_progress(True, 0.1)),
        "anneal-rounding": (ANNEAL | REGRESSION, match_anneal_progress(True, 0.6)),
        "anneal-weighted-rounding": (
            ANNEAL | REGRESSION | WEIGHTED,
            match_anneal_progress(True, 0.6),
        ),
        "anneal-fold": (ANNEAL | BINARY | {"cv": 2}, is_in_fold),
        "zoom-surrogate-loss": (
            ZOOM | BINARY | {"cost": "error"},
            lambda state: any(chain.guiding for chain in state.chains.paused),
        ),
        "zoom-chains": (
            ZOOM | REGRESSION | WEIGHTED,
            lambda state: state.chains.ended and state.chains.paused,
        ),
        "zoom-last-stage": (
            ZOOM | REGRESSION,
            lambda state: state.last_stage and state.last_stage.paper.harvest.tally.samples,
        ),
        "zoom-polish": (
            ZOOM | REGRESSION | {"polish": True},
            lambda state: state.is_polishing and state.polish.steps > 1,
        ),
        "zoom-shuffle": (ZOOM | REGRESSION | RESAMPLED, is_in_shuffle),
        "paper-first-round": (PAPER | REGRESSION, lambda state: state.harvest.tally.samples),
        "paper-later-round": (
            PAPER | BINARY | {"narrow": 2},
            lambda state: state.rounds and state.harvest.tally.samples,
        ),
        "delta-not-started": (BINARY | {"method": "delta"}, lambda state: True),
        "perceptron-epochs": (PERCEPTRON | BINARY, lambda state: state.steps > 2),
        "minimize-zoom-chains": (MINIMIZE | {"chains": 2}, lambda state: state.chains.paused),
        "minimize-paper-later-round": (
            MINIMIZE | {"method": "paper", "samples": 2000, "keep": 12, "narrow": 2},
            lambda state: state.rounds,
        ),
    }


def train_run(run_path, options):
    if "target" not in options:
        mcdist.minimize(**options, run=run_path, workers=1)
        return
    inputs = INPUT_COLUMNS if "categorical" in options else ["x", "color"]
    used_columns = [*inputs, *np.atleast_1d(options["target"]), options.get("row_weight")]
    ignored = [name for name in pd.read_csv("train.csv") if name not in used_columns]
    mcdist.train("train.csv", **options, ignore=ignored, run=run_path, workers=1)


def train_until(condition, run_path, options):
    """Train in the shortest possible tasks, and send SIGTERM once `condition` holds."""
    run_driver = driver.Driver.run

    def run_until_condition(self, pool, checkpoint, progress, is_interrupted):
        def check_condition():
            if condition(self.searches[-1].state):
                signal.raise_signal(signal.SIGTERM)
            return is_interrupted()

        run_driver(self, pool, checkpoint, progress, check_condition)

    with (
        mock.patch.object(driver.Driver, "run", run_until_condition),
        mock.patch.object(driver, "TASK_SECONDS", 0.005 if "time" in options else 1e-6),
        mock.patch.object(driver, "SECONDS_PER_WORKER", 0),
        contextlib.suppress(mcdist.Interrupted),
    ):
        train_run(run_path, options)
    assert mcdist.status(run_path)["status"] == "interrupted", f"{run_path} did not pause"


def convert_columns(columns):
    return {name: np.asarray(values).tolist() for name, values in columns.items()}


def is_supported(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except mcdist.InputError:
        return False
    return True


def record_run(run_path, options, scratch_directory):
    """Return the outputs of the run at `run_path` and, if it is paused, of a resumed copy."""
    functions = {role: spec for role, spec in options.items() if ".py:" in str(spec)}
    run = mcdist.load(run_path, **functions)
    record = {"options": options, "functions": functions, "summary": run.summary}
    record["has_report"] = is_supported(mcdist.write_report, run, scratch_directory / "run.html")
    record["export_formats"] = [
        name
        for name in ("json", "onnx", "c")
        if is_supported(mcdist.export_model, run, scratch_directory / f"model.{name}")
    ]
    if is_supported(run.weights):
        record["weight_digests"] = {
            name: hashlib.sha256(json.dumps(values).encode()).hexdigest()
            for name, values in convert_columns(run.weights()).items()
        }
    if is_supported(run.predict, "predict.csv"):
        extras = dict.fromkeys(["probabilities", "scores", "spread", "path"], True)
        record["prediction_options"] = {
            name: value
            for name, value in (extras | {"interval": 0.9}).items()
            if is_supported(run.predictions, "predict.csv", **{name: value})
        }
        columns = run.predictions("predict.csv", **record["prediction_options"])
        record["predictions"] = convert_columns(columns)
    if run.summary["status"] == "interrupted":
        copy_path = shutil.copytree(run_path, scratch_directory / run_path)
        resumed = mcdist.resume(copy_path, workers=1, **functions)
        record["resumed"] = {"summary": resumed.summary | {"run": None}}
        if "time" not in options:
            record["resumed"]["weights"] = resumed.weights()["estimate"].tolist()
    return record


def record_pickles():
    """Write the pickles, and return their inputs' dtypes and their predictions, by name."""
    # `eval` keeps this file's path out of the code object that cloudpickle stores.
    cost = eval("lambda truth, prediction: abs(truth - prediction).max()", {})
    classifier, regressor = mcdist.MonteCarloClassifier, mcdist.MonteCarloRegressor
    cases = {
        "classifier-default": (classifier(sweeps=60), "kind", {"grade": "category"}),
        "regressor-default": (regressor(sweeps=60, categorical="grade"), "y", {"grade": "float32"}),
        "classifier-bits": (classifier(3, bits=4, sweeps=30, chains=2), "label", {}),
        "regressor-bits": (regressor(3, bits=4, sweeps=30, chains=2), "y", {}),
        "regressor-lambda-cost": (regressor(2, cost=cost, chains=1, categorical="grade"), "y", {}),
    }
    Path("pickles").mkdir()
    records = {}
    for name, (estimator, target, dtypes) in cases.items():
        training_table = pd.read_csv("train.csv").astype(dtypes)
        inputs = pd.read_csv("predict.csv").astype(dtypes)[INPUT_COLUMNS]
        estimator.fit(training_table[INPUT_COLUMNS], training_table[target])
        # `predict` caches the model's objects on the estimator, so a later pickle has more classes.
        Path(f"pickles/{name}-after-fit.pickle").write_bytes(pickle.dumps(estimator))
        predictions = {"predict": estimator.predict(inputs)}
        if isinstance(estimator, classifier):
            predictions["predict_proba"] = estimator.predict_proba(inputs)
        elif name == "regressor-default":
            outputs = estimator.predict(inputs, return_std=True, interval=0.9)
            predictions |= dict(zip(["predict", "std", "low", "high"], outputs, strict=True))
        Path(f"pickles/{name}-after-predict.pickle").write_bytes(pickle.dumps(estimator))
        records[name] = {
            "dtypes": dtypes,
            "predictions": convert_columns(predictions),
            "summary": estimator.run_.summary,
        }
    return records


def check_all_types_are_stored():
    type_names = set()
    for path in Path("runs").rglob("zarr.json"):
        json.loads(path.read_text(), object_hook=lambda item: type_names.add(item.get("type")))
    assert not (absent := stored._CLASSES.keys() - type_names), f"no run stores {absent}"


def write_archive(output_path):
    """Archive the working directory, without owners, times or local paths."""
    local_paths = [os.getcwd(), sys.prefix, Path(mcdist.__file__).parent, Path(__file__).parent]
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        paths = [path for path in Path().rglob("*") if path.is_file()]
        for path in sorted(paths, key=lambda path: (path.name != "expected.json", path)):
            content = path.read_bytes()
            assert not any(os.fsencode(local) in content for local in local_paths), path
            member = tarfile.TarInfo(path.as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    output_path.write_bytes(lzma.compress(buffer.getvalue(), preset=8 | lzma.PRESET_EXTREME))


def main():
    assert mcdist.__version__ == "0.2.0", "PYTHONPATH must name a checkout of commit 1a604e1"
    output_path = Path(sys.argv[1]).resolve()
    with (
        tempfile.TemporaryDirectory() as working_directory,
        tempfile.TemporaryDirectory() as scratch_directory,
        contextlib.chdir(working_directory),
    ):
        write_inputs()
        cases = {name: (options, None) for name, options in list_finished_runs().items()}
        runs = {}
        for name, (options, condition) in (cases | list_paused_runs()).items():
            print(name, flush=True)
            if condition:
                train_until(condition, f"runs/{name}", options)
            else:
                train_run(f"runs/{name}", options)
            runs[name] = record_run(f"runs/{name}", options, Path(scratch_directory))
        check_all_types_are_stored()
        probe = np.linspace(0.01, 5, 200)
        expected = {
            "python_version": sys.version_info[:2],
            "input_columns": INPUT_COLUMNS,
            "numpy_probe": {
                name: getattr(np, name)(probe).tolist() for name in ("exp", "log", "tanh")
            },
            "runs": runs,
            "pickles": record_pickles(),
        }
        Path("expected.json").write_text(json.dumps(expected))
        write_archive(output_path)


if __name__ == "__main__":
    main()
