"""Monotonic models of Give Me Some Credit under a 5:1 cost, beside monotone CatBoost.

    python benchmarks/credit.py [--splits N] [--cache DIRECTORY]

Needs empulse, which ships the table. CatBoost has its default settings and the same constraints.
It is scored at the threshold that is best on its out-of-fold probabilities, and at the Bayes
threshold of 1/6. `--cache` stores its predictions between runs.
"""

import argparse
import time
import warnings
from importlib.resources import files

import harness
import joblib
import numpy as np
import pandas as pd
from decisions import FALSE_NEGATIVE_COST, OPTIONS, compute_matrix_cost, find_threshold
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold, train_test_split

import mcdist

TARGET = "SeriousDlqin2yrs"
INCREASING = [
    "RevolvingUtilizationOfUnsecuredLines",
    "NumberOfTime30-59DaysPastDueNotWorse",
    "NumberOfTime60-89DaysPastDueNotWorse",
    "NumberOfTimes90DaysLate",
    "DebtRatio",
]
DECREASING = ["MonthlyIncome"]
FOLD_COUNT = 3


def load_credit_split(seed):
    """Return the training inputs, test inputs, training targets and test targets."""
    table = pd.read_csv(files("empulse.datasets") / "data/creditscoring1.csv.gz")
    inputs, targets = table.drop(columns=["id", TARGET]), table[TARGET].to_numpy()
    return train_test_split(inputs, targets, test_size=0.25, stratify=targets, random_state=seed)


def predict_catboost(seed, signs):
    """Return the tuned threshold, the test probabilities and the CPU seconds of the final fit."""
    from catboost import CatBoostClassifier

    inputs, test_inputs, targets, _ = load_credit_split(seed)

    def fit_and_predict(rows, new_inputs):
        model = CatBoostClassifier(
            monotone_constraints=signs, thread_count=1, verbose=False, allow_writing_files=False
        )
        return model.fit(inputs.iloc[rows], targets[rows]).predict_proba(new_inputs)[:, 1]

    out_of_fold = np.empty(len(targets))
    for rows, held_out in StratifiedKFold(FOLD_COUNT).split(inputs, targets):
        out_of_fold[held_out] = fit_and_predict(rows, inputs.iloc[held_out])
    start = time.process_time()
    probabilities = fit_and_predict(slice(None), test_inputs)
    seconds = time.process_time() - start
    return find_threshold(compute_matrix_cost, targets, out_of_fold), probabilities, seconds


def score_predictions(truth, decisions, probabilities):
    return [
        compute_matrix_cost(truth, decisions),
        metrics.log_loss(truth, probabilities),
        metrics.roc_auc_score(truth, probabilities),
    ]


def evaluate_mcdist(seed, **constraints):
    inputs, test_inputs, targets, truth = load_credit_split(seed)
    start = time.process_time()
    run = mcdist.train(inputs, targets, seed=seed, workers=1, **OPTIONS["5:1"], **constraints)
    seconds = time.process_time() - start
    probabilities = run.predict_proba(test_inputs)[:, 1]
    return [*score_predictions(truth, run.predict(test_inputs), probabilities), seconds]


def evaluate_models(seed, cached):
    """Return each model's scores on split `seed`, by its name."""
    truth = load_credit_split(seed)[-1]
    signs = dict.fromkeys(INCREASING, 1) | dict.fromkeys(DECREASING, -1)
    tuned, probabilities, seconds = cached(predict_catboost)(seed, signs)
    thresholds = {"tuned threshold": tuned, "threshold 1/6": 1 / (1 + FALSE_NEGATIVE_COST)}
    scores = {
        "mcdist, monotonic": evaluate_mcdist(seed, increasing=INCREASING, decreasing=DECREASING),
        "mcdist, unconstrained": evaluate_mcdist(seed),
    }
    for name, threshold in thresholds.items():
        row = score_predictions(truth, probabilities > threshold, probabilities)
        scores[f"monotone CatBoost, {name}"] = [*row, seconds]
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--cache")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    cached = joblib.Memory(args.cache, verbose=0).cache
    results = [evaluate_models(seed, cached) for seed in range(args.splits)]
    print(harness.describe_hardware())
    headings = "model", "5:1 cost", "log loss", "AUC", "CPU seconds", "5:1 cost of each split"
    harness.print_heading("Give Me Some Credit, test rows", *headings)
    for name in results[0]:
        scores = np.array([result[name] for result in results])
        *means, seconds = scores.mean(axis=0)
        costs = ", ".join(map("{:.4f}".format, scores[:, 0]))
        harness.print_row(name, *map("{:.4f}".format, means), seconds, costs)


if __name__ == "__main__":
    main()
