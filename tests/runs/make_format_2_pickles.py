"""Write format-2-pickles.tar.xz. This script runs against commit 1a604e1 (release 0.2.0) only.

It adds the objects that the pickles in format-2-runs.tar.xz lack. From outside any checkout:

    PYTHONPATH=CHECKOUT_OF_1a604e1 python make_format_2_pickles.py OUTPUT.tar.xz

The archive holds NAME.pickle, NAME.joblib, inputs.csv and expected.json.
"""

import contextlib
import io
import json
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import mcdist

SOFTSIGN_SOURCE = "def softsign(z):\n    return z / (1 + abs(z))\n"


def build_objects(inputs, targets):
    def train_run(targets, **options):
        return mcdist.train(inputs, targets, hidden=2, chains=1, workers=1, **options)

    def fit_regressor(**parameters):
        return mcdist.MonteCarloRegressor(chains=1, **parameters).fit(inputs, targets)

    # `eval` keeps this file's path out of the code objects that cloudpickle stores.
    quadratic = eval("lambda x: (x[0] - 1) ** 2", {})
    softsign = eval("lambda z: z / (1 + abs(z))", {})
    labels = np.array(["low", "middle", "high"])[np.digitize(targets, [-0.5, 0.5])]
    minimum = mcdist.minimize(quadratic, {"a": (-5, 5)}, run="function", chains=1, workers=1)
    return {
        "minimum": minimum,
        "run-function": mcdist.load("function"),
        "run-cascade": train_run(labels, cascade="chain", sweeps=30, seed=3),
        "run-matrix": train_run(
            targets > 0, cost="matrix", matrix=[[0, 1], ["2*amount", 0]], sweeps=30
        ),
        "run-file-activation": train_run(targets, activation="functions.py:softsign", sweeps=30),
        "run-lambda-activation": train_run(targets, activation=softsign, sweeps=30),
        "estimator-start-estimator": fit_regressor(start=fit_regressor(hidden_layer_sizes=2)),
        "estimator-start-run": fit_regressor(start=train_run(targets, sweeps=30)),
    }


def main():
    assert mcdist.__version__ == "0.2.0", "PYTHONPATH must name a checkout of commit 1a604e1"
    output_path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("functions.py").write_text(SOFTSIGN_SOURCE)
        Path("output").mkdir()
        x, noise, amount = np.random.default_rng(0).normal(size=(3, 60)).round(2)
        prices = [f"${value:.2f}" for value in np.exp(noise)]
        table = pd.DataFrame({"x": x, "amount": abs(amount) + 1, "price": prices})
        table.to_csv("output/inputs.csv", index=False)
        inputs, predictions = pd.read_csv("output/inputs.csv"), {}
        for name, value in build_objects(inputs, x + 0.3 * noise).items():
            if name == "minimum":
                predictions[name] = value.parameters
            elif name != "run-function":
                predictions[name] = value.predict(inputs).tolist()
            Path(f"output/{name}.pickle").write_bytes(pickle.dumps(value))
            joblib.dump(value, f"output/{name}.joblib")
        expected = {"python_version": sys.version_info[:2], "predictions": predictions}
        Path("output/expected.json").write_text(json.dumps(expected))
        with tarfile.open(output_path, "w:xz") as archive:
            for path in sorted(Path("output").iterdir()):
                member = tarfile.TarInfo(path.name)  # without owner or time
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main()
