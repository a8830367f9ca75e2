"""Test loss on the tables of `tables.py`, relative to default CatBoost's, on one core.

accuracy.py                              the default and the LightGBMs, on three splits
accuracy.py --splits 1                   a quicker run, for the times
accuracy.py default longer single step   other models; `longer` gets ten times default's time
accuracy.py --business default lightgbm  the business tables, and one LightGBM
accuracy.py --business catch-up          how long mcdist takes to reach that LightGBM's loss

`longer` and `catch-up` run on the first split alone, and are compared with the others there.
"""

import argparse
import time
import warnings

import harness
import numpy as np
import tables

import mcdist

LEVEL = 0.9  # of the prediction intervals
MIN_ROWS_FOR_FIFTHS = 1500
OPTIONS = {
    "default": {},
    "longer": {},
    "single": {"hidden_layer_sizes": 8},
    "step": {"activation": "step"},
}
PEERS = {
    "catboost": tables.predict_catboost,
    "lightgbm": tables.predict_lightgbm,
    "lightgbms": tables.predict_lightgbms,
}
REQUIRED_MODELS = {"longer": ["default"], "catch-up": ["default", "lightgbm"]}


def run_peer(peer, split):
    start_time = time.perf_counter()
    predicted = peer(split)
    return {"loss": split.compute_loss(predicted), "seconds": time.perf_counter() - start_time}


def run_mcdist(split, **options):
    """Return mcdist's results. The time covers encoding, fitting and predicting, as for peers."""
    model_class = mcdist.MonteCarloClassifier if split.has_classes else mcdist.MonteCarloRegressor
    start_time = time.perf_counter()
    model = model_class(n_jobs=1, random_state=0, **options).fit(split.inputs, split.targets)
    predicted = (model.predict_proba if split.has_classes else model.predict)(split.test_inputs)
    result = {"loss": split.compute_loss(predicted), "seconds": time.perf_counter() - start_time}
    summary = model.run_.summary
    result["experts"] = summary["expert_count"]
    result["parallelism"] = summary["task_seconds"] / summary["critical_path_seconds"]
    if not split.has_classes and summary["validation_cost"] is not None:  # None if stopped early
        _, low, high = model.predict(split.test_inputs, interval=LEVEL)
        is_covered = (low <= split.test_targets) & (split.test_targets <= high)
        result["covered"] = is_covered.mean()
        result["out_of_fold"] = summary["validation_cost"] / result["loss"] ** 2
        if len(predicted) >= MIN_ROWS_FOR_FIFTHS:
            fifths = np.array_split(is_covered[np.argsort(predicted)], 5)
            result["fifths"] = [fifth.mean() for fifth in fifths]
    return result


def catch_up(split, results):
    """Return the first run to reach LightGBM's loss, doubling `time` up to the default's."""
    seconds = results["lightgbm"]["seconds"] / 2
    while seconds < results["default"]["seconds"] / 1.5:
        if (result := run_mcdist(split, time=seconds))["loss"] <= results["lightgbm"]["loss"]:
            return result
        seconds *= 2
    return results["default"]


def run_models(split, models):
    results = {}
    for name in models:
        if name in PEERS:
            results[name] = run_peer(PEERS[name], split)
        elif name == "longer":
            results[name] = run_mcdist(split, time=10 * results["default"]["seconds"])
        elif name == "catch-up":
            results[name] = catch_up(split, results)
        else:
            results[name] = run_mcdist(split, **OPTIONS[name])
    return results


def warm_up(models):
    """Compile and import before timing."""
    for table in ("Carseats", "OJ", "vehicle", "attrition", "SaratogaHouses"):
        run_models(tables.load_split(table, 0), models)


def select_splits(name, splits):
    return [results for results in splits if name in results]


def describe_results(name, splits):
    splits = select_splits(name, splits)
    ratio = np.mean([results[name]["loss"] / results["catboost"]["loss"] for results in splits])
    text = f"{ratio:.3f}, {np.mean([results[name]['seconds'] for results in splits]):.2f} s"
    if "experts" in (first := splits[0][name]):
        text += f", {first['experts']} experts, parallelism {first['parallelism']:.1f}"
    if name in REQUIRED_MODELS:
        reference = splits[0][baseline := REQUIRED_MODELS[name][-1]]
        text += f"; {first['loss'] / reference['loss']:.3f} of {baseline}'s loss"
        text += f" in {first['seconds'] / reference['seconds']:.1f} of its time"
    return text


def print_summary(name, by_table):
    """`by_table` holds each table's results, one for each split."""
    by_table = {table: select_splits(name, splits) for table, splits in by_table.items()}

    def compute_means(key, over_catboost):
        return {
            table: np.mean(
                [
                    results[name][key] / (results["catboost"][key] if over_catboost else 1)
                    for results in splits
                ]
            )
            for table, splits in by_table.items()
            if key in splits[0][name]
        }

    ratios, covered = compute_means("loss", True), list(compute_means("covered", False).values())
    out_of_fold = list(compute_means("out_of_fold", False).values())
    fifths = [
        np.mean([results[name]["fifths"] for results in splits], axis=0)
        for splits in by_table.values()
        if "fifths" in splits[0][name]
    ]
    untuned = [ratio for table, ratio in ratios.items() if table in tables.OTHERS]
    harness.print_row(
        name,
        f"{tables.score_ratios(list(ratios.values())):.3f}",
        f"{tables.score_ratios(untuned):.3f}" if untuned else "",
        f"{sum(ratio < 1 for ratio in ratios.values())} of {len(ratios)}",
        f"{np.median(list(ratios.values())):.3f}",
        f"{max(ratios.values()):.3f}",
        f"{harness.compute_geometric_mean(list(compute_means('seconds', True).values())):.2f}",
        f"{np.mean(covered):.1%}, {min(covered):.1%}" if covered else "",
        f"{np.min(fifths):.1%} to {np.max(fifths):.1%}" if fifths else "",
        f"{harness.compute_geometric_mean(out_of_fold):.2f}" if out_of_fold else "",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["default", "lightgbms"])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--business", action="store_true")
    args = parser.parse_args()
    needed = [required for name in args.models for required in REQUIRED_MODELS.get(name, ())]
    models = list(dict.fromkeys([*needed, *args.models]))
    warnings.simplefilter("ignore")
    harness.use_one_core()
    repeated_models = [name for name in models if name not in REQUIRED_MODELS]
    warm_up(["catboost", *repeated_models])

    title = f"Loss over CatBoost's and seconds, mean of {args.splits} splits"
    harness.print_heading(title, "table", "catboost", *models)
    by_table = {}
    for table in args.tables or (tables.BUSINESS if args.business else tables.TABLES):
        splits = (tables.load_split(table, seed) for seed in range(args.splits))
        by_table[table] = [
            run_models(split, ["catboost", *(repeated_models if seed else models)])
            for seed, split in enumerate(splits)
        ]
        cells = (describe_results(name, by_table[table]) for name in ["catboost", *models])
        harness.print_row(table, *cells)

    columns = ("score", "on tables not tuned on", "won", "median", "worst", "time over CatBoost's")
    coverage = (f"{LEVEL:.0%} intervals: mean, least", "in fifths of the predictions")
    harness.print_heading("In all", "model", *columns, *coverage, "out-of-fold over test cost")
    for name in models:
        print_summary(name, by_table)


if __name__ == "__main__":
    main()
