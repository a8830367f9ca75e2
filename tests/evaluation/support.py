"""Synthetic tables with known probabilities, and options for short runs."""

import numpy as np
import pandas as pd
from scipy.special import expit

import mcdist

MCMC_OPTIONS = {"hidden": 3, "chains": 4, "sweeps": 60}
ZOOM_OPTIONS = {"method": "zoom", "hidden": 0, "chains": 1}
FIVE_TO_ONE = [[0, 1], [5, 0]]


def compute_true_probability(frame):
    return expit(1.5 * frame["risk"] + (frame["home"] == "rent") - 1.7).to_numpy()


def make_loans(row_count, seed=0):
    """Return a table in which only `risk` and `home` affect `bad`."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"risk": generator.normal(size=row_count), "noise": generator.normal(size=row_count)}
    )
    frame["home"] = generator.choice(["own", "rent"], row_count)
    frame["amount"] = generator.uniform(1, 20, row_count).round(2)
    return frame.assign(
        bad=(generator.random(row_count) < compute_true_probability(frame)).astype(int)
    )


def make_market(row_count, seed=0):
    predictor, other, noise = np.random.default_rng(seed).normal(size=(3, row_count))
    return pd.DataFrame(
        {"signal": predictor, "other": other, "gain": 0.01 * (predictor / 2 + noise)}
    )


def train_run(frame, budget=MCMC_OPTIONS, **options):
    return mcdist.train(frame, **{"target": -1, "workers": 1} | budget | options)
