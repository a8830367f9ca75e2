"""Test costs of decisions, beside peers that get their best threshold. Nothing here is timed.

    python benchmarks/decisions.py [costs] [row-costs] [mammography] [--splits N] [--data DIRECTORY]

`row-costs` needs empulse and xgboost, and `mammography` a DIRECTORY that holds mammography.csv.
The rules were tuned on other tables than these.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import harness
import joblib
import numpy as np
import pandas as pd
import tables
from sklearn import metrics
from sklearn.model_selection import cross_val_predict, train_test_split
from small_tables import build_mlp

import mcdist

TWO_CLASSES = (
    "mlc_churn", "credit_data", "cells", "attrition", "OJ", "spam7", "HMDA", "phoneme", "magic",
)  # fmt: skip
PRECISION = 0.8
FALSE_NEGATIVE_COST = 5  # the cost of a false negative on the rarer class; a false positive costs 1
OPTIONS = {
    "5:1": {"cost": "matrix", "matrix": [[0, 1], [FALSE_NEGATIVE_COST, 0]]},
    "1 − F1": {"cost": "f1"},
    "1 − recall": {"cost": "recall-at-precision", "precision": PRECISION},
}


def compute_matrix_cost(truth, y_pred):
    return np.mean(np.where(truth == y_pred, 0, np.where(truth, FALSE_NEGATIVE_COST, 1)))


def compute_f1_loss(truth, y_pred):
    return 1 - 2 * np.sum(truth * y_pred) / (truth.sum() + y_pred.sum())


def compute_recall_loss(truth, probabilities):
    precision, recall, _ = metrics.precision_recall_curve(truth, probabilities)
    return 1 - recall[precision >= PRECISION].max()


def find_threshold(cost, truth, out_of_fold):
    """Return the threshold on `out_of_fold` probabilities that minimises `cost`."""
    return min(np.arange(1, 200) / 200, key=lambda threshold: cost(truth, out_of_fold > threshold))


def make_rarer_class_positive(split):
    if np.concatenate([split.targets, split.test_targets]).mean() <= 0.5:
        return split
    return replace(split, targets=1 - split.targets, test_targets=1 - split.test_targets)


def train_model(split, seed, **options):
    return mcdist.train(split.inputs, split.targets, seed=seed, workers=1, **options)


def evaluate_mcdist(split, seed):
    """Return the costs of OPTIONS, the precision reached, and the worst relative log loss."""
    truth, inputs = split.test_targets, split.test_inputs
    by_matrix, by_f1, by_recall = runs = [
        train_model(split, seed, **options) for options in OPTIONS.values()
    ]
    losses = [
        split.compute_loss(run.predict_proba(inputs)) for run in (train_model(split, seed), *runs)
    ]
    return [
        compute_matrix_cost(truth, by_matrix.predict(inputs)),
        compute_f1_loss(truth, by_f1.predict(inputs)),
        compute_recall_loss(truth, by_recall.predict_proba(inputs)[:, 1]),
        metrics.precision_score(truth, by_recall.predict(inputs), zero_division=np.nan),
        max(losses[1:]) / losses[0],
    ]


def evaluate_peer(split, out_of_fold, probabilities):
    truth = split.test_targets
    return [
        *(
            cost(truth, probabilities > find_threshold(cost, split.targets, out_of_fold))
            for cost in (compute_matrix_cost, compute_f1_loss)
        ),
        compute_recall_loss(truth, probabilities),
    ]


def predict_lightgbms(split):
    """Return the positive class's out-of-fold and test probabilities."""
    out_of_fold, tested = tables.cross_predict_lightgbms(split)
    return out_of_fold[:, 1], tested[:, 1]


def compare_costs(args, cached):
    pairs = [f"{name}: mcdist / LightGBMs" for name in OPTIONS]
    harness.print_heading("Test costs", "table", *pairs, "precision reached", "log loss, relative")
    ratios, precisions = [], []
    for name in TWO_CLASSES:
        mcdist_results, peer_results = [], []
        for seed in range(args.splits):
            split = make_rarer_class_positive(tables.load_split(name, seed))
            mcdist_results.append(evaluate_mcdist(split, seed))
            peer_results.append(evaluate_peer(split, *cached(predict_lightgbms)(split)))
        (*mcdist_costs, precision, loss), peer = (
            np.nanmean(mcdist_results, axis=0),
            np.mean(peer_results, axis=0),
        )
        harness.print_row(name, *map("{:.4f} / {:.4f}".format, mcdist_costs, peer), precision, loss)
        ratios.append(mcdist_costs / peer)
        precisions += [result[3] for result in mcdist_results]
    scores = [tables.score_ratios(column) for column in np.transpose(ratios)]
    harness.print_row("score", *scores, np.nanmean(precisions), "")


def iter_cost_tables():
    """Yield each table with its per-row costs as [true][predicted], by empulse's formulas."""
    from empulse import datasets

    churn = datasets.load_churn_tv_subscriptions(backend=pd)
    row_costs = churn.instance_costs
    yield (
        "churn",
        churn,
        [
            [row_costs["tn_cost"], row_costs["fp_cost"]],
            [row_costs["fn_cost"], row_costs["tp_cost"]],
        ],
    )
    bank = datasets.load_upsell_bank_telemarketing(backend=pd)
    lost_interest = np.maximum(1, bank.instance_costs["balance"] * 0.25 * 0.02463333)
    yield "bank", bank, [[0, 1], [lost_interest, 1]]
    credit = datasets.load_credit_scoring_pakdd(backend=pd)
    row_costs = credit.instance_costs
    yield "PAKDD", credit, [[0, row_costs["fp_cost"]], [0.75 * row_costs["cl"], 0]]


def compute_savings(truth, y_pred, cost_values):
    """Return the fraction saved of the cost of the better constant prediction."""

    def sum_costs(predictions):
        return cost_values[np.arange(len(truth)), truth, predictions].sum()

    return 1 - sum_costs(np.asarray(y_pred, int)) / min(sum_costs(0), sum_costs(1))


def predict_lowest_cost(probabilities, cost_values):
    class_probabilities = np.column_stack([1 - probabilities, probabilities])
    return np.einsum("rt,rtp->rp", class_probabilities, cost_values).argmin(axis=1)


def predict_csboost(split, cost_values):
    """Predict with the best of three settings, chosen on a quarter of the training rows."""
    from empulse.models import CSBoostClassifier
    from xgboost import XGBClassifier

    def fit_model(settings, rows):
        values = cost_values[rows].reshape(-1, 4).T
        named = dict(zip(("tn_cost", "fp_cost", "fn_cost", "tp_cost"), values, strict=True))
        model = CSBoostClassifier(XGBClassifier(n_jobs=1, **settings))
        return model.fit(inputs[rows], split.targets[rows], **named)

    def score_settings(settings):
        y_pred = fit_model(settings, slice(cut)).predict(inputs[cut:])
        return compute_savings(split.targets[cut:], y_pred, cost_values[cut:])

    (inputs, test_inputs), cut = split.to_numeric(), len(cost_values) * 3 // 4
    candidates = [
        {},
        {"max_depth": 4, "learning_rate": 0.1},
        {"max_depth": 2, "learning_rate": 0.1},
    ]
    return fit_model(max(candidates, key=score_settings), slice(None)).predict(test_inputs)


def predict_mcdist(split, cost_values, test_cost_values, seed):
    names = [["tn", "fp"], ["fn", "tp"]]
    columns = [name for row in names for name in row]

    def add_cost_columns(inputs, values):
        return inputs.assign(**dict(zip(columns, values.reshape(-1, 4).T, strict=True)))

    split = replace(split, inputs=add_cost_columns(split.inputs, cost_values))
    run = train_model(split, seed, cost="matrix", matrix=names, ignore=columns)
    return run.predict(add_cost_columns(split.test_inputs, test_cost_values))


def split_randomly(inputs, targets, seed):
    """Return the split, and the indices of its training and test rows."""
    rows, test_rows = train_test_split(
        np.arange(len(targets)), test_size=0.3, random_state=seed, stratify=targets
    )
    split = tables.Split(
        inputs.iloc[rows], targets[rows], inputs.iloc[test_rows], targets[test_rows], True
    )
    return split, rows, test_rows


def compare_row_costs(args, cached):
    harness.print_heading(
        "Savings under each row's costs", "table", "mcdist", "LightGBMs", "CSBoost"
    )
    means = []
    for name, table, matrix in iter_cost_tables():
        targets, results = table.target.to_numpy(int), []
        cells = np.broadcast_arrays(*matrix[0], *matrix[1])
        amounts = np.column_stack(cells).astype(float).reshape(-1, 2, 2)
        for seed in range(args.splits):
            split, rows, test_rows = split_randomly(table.data, targets, seed)
            predictions = (
                predict_mcdist(split, amounts[rows], amounts[test_rows], seed),
                predict_lowest_cost(cached(predict_lightgbms)(split)[1], amounts[test_rows]),
                cached(predict_csboost)(split, amounts[rows]),
            )
            results.append(
                [
                    compute_savings(targets[test_rows], y_pred, amounts[test_rows])
                    for y_pred in predictions
                ]
            )
        means.append(np.mean(results, axis=0))
        harness.print_row(name, *map("{:.4f}".format, means[-1]))
    harness.print_row("mean", *map("{:.4f}".format, np.mean(means, axis=0)))


def predict_mlp(split):
    """Return the same as `predict_lightgbms`, from scikit-learn's MLP."""
    inputs, test_inputs = split.to_numeric()
    out_of_fold = cross_val_predict(build_mlp(), inputs, split.targets, method="predict_proba")
    return out_of_fold[:, 1], build_mlp().fit(inputs, split.targets).predict_proba(test_inputs)[
        :, 1
    ]


def compare_mammography(args, cached):
    if not args.data:
        return
    rows, results = pd.read_csv(args.data / "mammography.csv", header=None).add_prefix("x"), []
    for seed in range(args.splits):
        split = split_randomly(rows.iloc[:, :6], (rows["x6"] == "'1'").to_numpy(int), seed)[0]
        out_of_fold, tested = cached(predict_mlp)(split)
        predictions = (
            train_model(split, seed, cost="f1").predict(split.test_inputs),
            tested > find_threshold(compute_f1_loss, split.targets, out_of_fold),
            tested > 0.5,
        )
        results.append([1 - compute_f1_loss(split.test_targets, y_pred) for y_pred in predictions])
    harness.print_heading("Mammography, F1", "mcdist", "MLP, best threshold", "MLP")
    harness.print_row(*np.mean(results, axis=0))


SECTIONS = {
    "costs": compare_costs,
    "row-costs": compare_row_costs,
    "mammography": compare_mammography,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--cache", help="A directory in which to cache the peers' predictions.")
    arguments = parser.parse_args()
    for section in arguments.sections:
        SECTIONS[section](arguments, joblib.Memory(arguments.cache, verbose=0).cache)
