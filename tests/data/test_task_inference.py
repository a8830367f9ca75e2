import numpy as np
import pytest

from mcdist.config import TrainConfig
from mcdist.runs.request import build_network_setup

RANDOM = np.random.default_rng(0)


def infer_task(targets, **options):
    inputs = np.linspace(0, 1, len(targets))[:, None]
    return build_network_setup(inputs, TrainConfig(**options), targets).architecture.encoding.task


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        *((RANDOM.poisson(mean, 500), "regress") for mean in (0.1, 0.45, 2, 6)),
        (RANDOM.negative_binomial(1, 0.4, 500), "regress"),
        (1 + RANDOM.poisson(1.5, 500), "regress"),
        (RANDOM.integers(0, 10, 500), "classify"),
        (RANDOM.choice(3, 500, p=[0.78, 0.14, 0.08]), "classify"),
        (RANDOM.choice(5, 500, p=[0.4, 0.05, 0.4, 0.1, 0.05]), "classify"),
        (np.rint(RANDOM.normal(5.6, 0.8, 500)), "classify"),
    ],
)
def test_counts_are_distinguished_from_class_codes(targets, expected):
    assert infer_task(targets) == expected


@pytest.mark.parametrize("cost", ["mse", "mae", "max-error"])
def test_numeric_cost_on_three_values_means_regression(cost):
    stars = np.arange(60) % 3 + 1
    assert infer_task(stars, cost=cost) == "regress"
    assert infer_task(stars, cost=cost, task="classify") == "classify"
    assert infer_task(stars % 2, cost=cost) == "classify"
