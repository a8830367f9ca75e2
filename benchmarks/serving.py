"""The time to predict one record, beside CatBoost's fastest call, and to explain one row.

python benchmarks/serving.py
"""

import time
import warnings

import harness  # isort: skip
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor

import mcdist

TRAINING_ROWS, NEW_ROWS = 3000, 300


def make_table(column_count, category_count, is_classification):
    random, row_count = np.random.default_rng(column_count), TRAINING_ROWS + NEW_ROWS
    numbers = random.normal(size=(row_count, column_count - category_count))
    target = numbers[:, 0] * numbers[:, 1] + np.sin(2 * numbers[:, 2]) + numbers.mean(axis=1)
    table = pd.DataFrame(numbers).add_prefix("number")
    for index in range(category_count):
        level_count = (3, 8, 50)[index % 3]
        codes = random.integers(level_count, size=row_count)
        table[f"category{index}"] = [f"level{code}" for code in codes]
        target += random.normal(0, 0.2, level_count)[codes]
    target += random.normal(0, 0.5, row_count)
    return table, (target > 0).astype(int) if is_classification else target


def measure_median_ms(function, arguments):
    """Every call has another argument, so that no cache can answer it."""
    function(arguments[0])
    seconds = []
    for argument in arguments[1:]:
        start = time.perf_counter()
        function(argument)
        seconds.append(time.perf_counter() - start)
    return 1000 * np.median(seconds)


def measure_table(column_count, category_count, is_classification):
    table, target = make_table(column_count, category_count, is_classification)
    train, new, target = table[:TRAINING_ROWS], table[TRAINING_ROWS:], target[:TRAINING_ROWS]
    run = mcdist.train(train, target, workers=1)
    peer = (CatBoostClassifier if is_classification else CatBoostRegressor)(
        verbose=False, allow_writing_files=False, thread_count=1
    )
    peer.fit(train, target, cat_features=list(table.filter(like="category")))
    method = "predict_proba" if is_classification else "predict"
    predict, peer_predict = getattr(run, method), getattr(peer, method)
    records, frames = new.to_dict("records"), [new[row : row + 1] for row in range(NEW_ROWS)]
    lists = [list(record.values()) for record in records]
    record_ms = measure_median_ms(predict, records)
    peer_ms = min(
        measure_median_ms(peer_predict, lists),
        measure_median_ms(lambda values: peer_predict(values, thread_count=1), lists),
    )
    return {
        "columns": column_count,
        "call": method,
        "record": record_ms,
        "CatBoost list": peer_ms,
        "ratio": record_ms / peer_ms,
        "frame": measure_median_ms(predict, frames),
        "CatBoost frame": measure_median_ms(peer_predict, frames),
        "explain": measure_median_ms(run.explain, records),
    }


def main():
    warnings.simplefilter("ignore", mcdist.DataWarning)
    harness.use_one_core()
    print(f"{harness.describe_hardware()}; median milliseconds for one row")
    shapes = [(10, 3), (20, 6), (70, 24)]
    results = [measure_table(*shape, task) for shape in shapes for task in (False, True)]
    print(pd.DataFrame(results).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
