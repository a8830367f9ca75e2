import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdist.data.io.table import load_table
from mcdist.data.limits import LIMITS
from mcdist.data.options import ColumnOptions, SplitOptions
from mcdist.data.prepare import prepare_data
from mcdist.data.preprocessing.column_types import infer_column_type
from mcdist.errors import InputError

ROWS = np.arange(60)
SCATTERED = ROWS * 37 % 61
BASE = {"x": SCATTERED / 8, "y": ROWS % 2}


def prepare_arrays(inputs, targets, weights=None, task=None):
    columns = ColumnOptions((), task=task)
    return prepare_data(
        load_table(inputs), columns, SplitOptions(0), targets=targets, weights=weights
    )


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("id", ROWS + 500, "an identifier"),
        ("PassengerId", SCATTERED, "an identifier"),
        ("", ROWS, "an identifier"),
        ("plant", ROWS + 1, "an identifier"),
        ("", 1_000_025 + 1237 * np.minimum(SCATTERED, 55), "an identifier"),
        ("code", [f"AB_{row}" for row in ROWS], "an identifier or free text"),
        ("ticket", [f"A/{row}" if row % 2 else row for row in ROWS], "an identifier or free text"),
        ("remark", [f"{'so it goes ' * 6}{row % 25}" for row in ROWS], "free text"),
        ("seen", [f"{row % 3 + 11}/03/2024" for row in ROWS], "date"),
        ("at", [f"{row % 24:02}.00.00" for row in ROWS], "time"),
        ("Date", 45_000 + SCATTERED, "date"),
        ("site", ["north"] * 60, "the same in every training row"),
        ("blank", [None] * 60, "no values"),
        ("day", ROWS + 1, "number"),
        ("year", ROWS + 1960, "number"),
        ("population", 1_000_025 + 1237 * SCATTERED, "number"),
        ("acid", SCATTERED, "number"),
        ("", SCATTERED, "number"),
        ("depth", ["-", 1, 2.5] * 20, "number"),
        ("term", ["36 months", "60 months"] * 30, "number"),
        ("doors", [2, 3, 4, "5more"] * 15, "category"),
        ("deck", [1, 2, 3, 4, "A", "B"] * 10, "category"),
        ("form", ["1B", "2B", "3B"] * 20, "category"),
        ("seat", ["1A", "2A", "3A", "1C"] * 15, "category"),
        ("quarter", [f"{2000 + row // 4}Q{row % 4 + 1}" for row in ROWS], "date"),
        ("grade", [9, 10, 11, 12] * 14 + [9, 10, 11, "other"], "category"),
        ("member", [1, None, None] * 20, "number"),
        ("title", [f"job {row if row % 2 else row % 6}" for row in ROWS], "category"),
        ("product", [f"{'long name ' * 6}{row % 12}" for row in ROWS], "category"),
        ("store_id", SCATTERED % 25, "category"),
        ("ticked", ["x", None] * 30, "category"),
        ("flag", [True, False] * 30, "category"),
    ],
)
def test_column_type_is_inferred(name, values, expected, fit):
    prepared = fit(pd.DataFrame({name: values} | BASE).to_csv(index=False))
    first = prepared.encoding.columns[0]
    if expected in ("number", "category", "date", "time"):
        assert (first.position, first.kind) == (1, expected)
    else:
        assert first.name == "x"
        assert f"Columns left out: {name or 'column 1'} ({expected})" in prepared.notes


@pytest.mark.parametrize(
    ("make_cell", "expected"),
    [
        (lambda row: f"u{row % 15_000}", "category"),  # a sample of 4,000 has few repeats
        (lambda row: "other" if row == 17 else row % 4, "category"),
        (lambda row: "NA" if row % 2 else f"u{row}", None),
        (lambda row: f"u{row % 28_000}", None),
    ],
)
def test_column_type_is_inferred_from_all_rows(make_cell, expected):
    cells = np.array(list(map(make_cell, range(30_000))), object)
    assert infer_column_type(load_table(cells[:, None]).columns[0])[0] == expected


def test_case_variants_among_many_labels_are_merged(fit):
    titles = [f"job {row % 150}" for row in range(300)] + ["RN", "rn"] * 3
    prepared = fit(pd.DataFrame({"title": titles, "y": np.arange(306) / 2}))
    assert len(prepared.encoding.columns[0].categories) == 151


def test_counter_is_used_when_it_is_only_input(fit):
    prepared = fit(np.column_stack([ROWS, ROWS**2 / 7]), "2")
    assert prepared.train.inputs[:, 0].tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    "values",
    [
        [2, 3, 4, 5] * 14 + [2, 3, 4, "1O"],
        [2.5, 3, 4, "unknown"] * 15,
        [row / 4 if row % 3 == 0 else "<LOD" for row in ROWS],
    ],
)
def test_mixed_text_and_numbers_require_categorical_option(values, fit):
    frame = pd.DataFrame({"odd": values} | BASE)
    with pytest.raises(InputError, match=r"row \d.*'odd' is not a number.*--categorical"):
        fit(frame)
    assert fit(frame, categorical=("odd",)).encoding.columns[0].kind == "category"


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ("yes yes no", {}, ("no", "yes")),
        ("TRUE TRUE FALSE", {}, ("FALSE", "TRUE")),
        ("1 1 0", {}, (0, 1)),
        ("'1' '1' '-1'", {}, (-1, 1)),
        ("1 1 2", {}, (1, 2)),
        ("ill well well", {}, ("well", "ill")),
        ("yes no no", {"positive": "NO"}, ("yes", "no")),
        ("2 4 4", {"positive": "4"}, (2, 4)),
        ("10 9 2 2.0", {}, (2, 9, 10)),
        ("c10 c2 C2 c2 c1", {"spellings": "merge"}, ("c1", "c2", "c10")),
        ("+1 -1 -1", {}, (-1, "+1")),
        ("1.0 0.0", {}, (0.0, 1.0)),
        ("1.10 1.25", {}, ("1.10", 1.25)),
        ("1 2 3 A B", {}, (1, 2, 3, "A", "B")),
        ("soft hard none", {}, ("hard", "none", "soft")),
        ("007 010 020", {}, ("007", "010", "020")),
        ("1 2 other", {"task": "classify"}, (1, 2, "other")),
        ("0.5 1.5 2.5", {"categorical": ("y",)}, (0.5, 1.5, 2.5)),
        ("0.5 1.5 2.5", {}, ()),
        ("1000 2000 4000", {}, ()),
        ("3 4 5", {"task": "regress"}, ()),
    ],
)
def test_task_and_classes_are_inferred(labels, options, classes, fit):
    rows = "".join(f"{index / 2},{label}\n" for index, label in enumerate(labels.split() * 3))
    encoding = fit("x,y\n" + rows, **options).encoding
    assert repr(encoding.classes) == repr(classes)
    assert encoding.task == ("classify" if classes else "regress")


def test_rows_without_target_or_weight_are_counted(fit):
    prepared = fit("x,w,y\n1,2,1.5\n2,,\n3,0,2.5\n4,0.5,3.5\n", row_weight="w")
    assert prepared.train.inputs.tolist() == [[1], [4]]
    assert prepared.train.weights.tolist() == [2, 0.5]
    assert {"Left out 1 row with no target", "Left out 1 row with zero weight"} < {*prepared.notes}


def test_encoding_is_fitted_on_training_rows_only(save):
    table = load_table(save("x,c,y\n1,a,10\n5,b,30\n,a,20\n100,z,900\n"))
    prepared = prepare_data(table, ColumnOptions(("y",)), SplitOptions(0.25, ordered=True))
    number, category = prepared.encoding.columns
    assert (number.mean, number.scale, number.fill) == (3, 2, 3)
    assert category.categories == ("a", "b")
    assert prepared.encoding.target_mean == (20,)
    assert prepared.train.inputs.tolist() == [[-1, 1, 0], [1, 0, 1], [0, 1, 0]]
    assert prepared.validation.inputs.tolist() == [[48.5, 0, 0]]
    assert prepared.validation.targets.tolist() == [[900]]
    assert prepared.test is None


def test_column_name_takes_precedence_over_position(fit):
    assert fit("a,b,1\n1,2,3\n4,5,6\n", "1").train.inputs.tolist() == [[1, 2], [4, 5]]


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (("z",), {}, "--target: .* no column 'z'; its columns are x, w, same, word, none, y"),
        (("7",), {}, "no column '7'"),
        (("y",), {"ignore": ("z",)}, "--ignore: .* no column 'z'"),
        (("y",), {"ignore": ("y",)}, "both --target and --ignore"),
        (("y",), {"ignore": ("x", "w", "same", "word")}, "no column to learn from"),
        (("same",), {}, "only one class"),
        (("none",), {}, "no row has a value for 'none'"),
        (("x", "y"), {"task": "classify"}, "one --target"),
        (("word",), {"task": "regress"}, "line 2 .*'a' in column 'word' is not a number"),
        (("y",), {"row_weight": "w"}, "line 3 .*'-1' in column 'w' is a negative row weight"),
        (("y",), {"row_weight": "none"}, "line 2 .* is missing"),
        (("y",), {"positive": "2"}, "--positive '2' must be one of two classes"),
    ],
)
def test_invalid_column_options_are_rejected(targets, options, message, fit):
    with pytest.raises(InputError, match=message):
        fit("x,w,same,word,none,y\n1,1,5,a,,0\n2,-1,5,b,,1\n", *targets, **options)


def test_too_many_classes_or_categories_are_rejected(fit, monkeypatch):
    frame = pd.DataFrame({"x": np.arange(3003) % 1001, "y": np.arange(3003) % 2})
    with pytest.raises(InputError, match="1,001 classes, over the limit"):
        fit(frame, "x", task="classify")
    monkeypatch.setitem(LIMITS, "categories", 1000)
    with pytest.raises(InputError, match="1,001 categories, over the limit"):
        fit(frame, categorical=("x",))


def test_arrays_with_separate_targets_keep_all_columns():
    inputs = np.column_stack([ROWS, np.ones(60), np.full(60, np.nan)])
    prepared = prepare_arrays(inputs, ROWS % 3, weights=ROWS)
    assert prepared.train.inputs.shape == (59, 3)
    assert prepared.encoding.classes == (0, 1, 2)
    assert (
        prepared.encoding.read_examples(inputs, ROWS % 3).targets[:, 0].tolist() == [0, 1, 2] * 20
    )
    assert not prepare_arrays(np.ones((3, 1)), np.eye(3)).train.inputs.any()
    with pytest.raises(InputError, match="y has 2 rows, but the table has 60"):
        prepare_arrays(inputs, [0, 1])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8))
def test_extreme_magnitudes_give_bounded_features(values):
    prepared = prepare_arrays(np.array(values)[:, None], values, task="regress")
    assert np.abs(prepared.train.inputs).max() < 8
    assert 0 < prepared.encoding.target_scale[0] < np.inf
    assert np.isfinite(prepared.encoding.read_inputs(np.array([[1e308], [-1e308]]))).all()


def test_earlier_encoding_is_reused(fit, save):
    encoding = fit("x,y\n1,a\n3,b\n", scale=True).encoding
    table = load_table(save("y,x\nb,10\nb,20\n"))
    prepared = prepare_data(
        table, ColumnOptions(()), SplitOptions(0, ordered=True), encoding=encoding
    )
    assert prepared.train.inputs.tolist() == [[8], [18]]
    assert "No training row has a" in prepared.notes
