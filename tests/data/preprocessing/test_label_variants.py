"""No label is merged, and no row or column is excluded, without a message."""

import pandas as pd
import pytest

from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions, TableOptions
from mcdist.data.prepare import prepare_data
from mcdist.errors import InputError


def make_labeled_csv(labels):
    rows = (f"{row / 2},{label}\n" for row, label in enumerate(labels.split() * 4))
    return "x,y\n" + "".join(rows)


@pytest.mark.parametrize("labels", ["AA Aa aa BB", "AaBb AABB aabb x", "1.1 1.10 01 1"])
def test_ambiguous_code_variants_require_spellings_option(labels, fit, save):
    text = make_labeled_csv(labels)
    as_target = {"task": "classify"}
    with pytest.raises(InputError, match=r"--spellings keep .*--spellings merge"):
        fit(text, **as_target)
    with pytest.raises(InputError, match="--spellings keep"):
        fit(text, "x", categorical=("y",))

    exact = fit(text, spellings="keep", **as_target).encoding
    indexes = exact.read_examples(save(text)).targets[:4, 0].astype(int)
    assert [str(exact.classes[index]) for index in indexes] == labels.split()
    as_input = fit(text, "x", categorical=("y",), spellings="keep").encoding
    assert as_input.read_inputs(save(text)).sum(axis=0).tolist() == [4] * 4
    assert len(fit(text, spellings="merge", **as_target).encoding.classes) == 2


def test_exact_labels_sort_deterministically(fit):
    assert fit(make_labeled_csv("aa aa Aa AA"), spellings="keep").encoding.classes == (
        "AA",
        "Aa",
        "aa",
    )


def test_text_variants_are_merged_and_reported(fit):
    prepared = fit(make_labeled_csv("Yes Yes yes. No"))
    assert prepared.encoding.classes == ("No", "Yes")
    assert "Spellings merged in 'y': took 'yes.' as 'Yes' (4 rows)" in prepared.notes


def test_class_named_na_requires_explicit_option(fit, save):
    path = save(make_labeled_csv("NA EU AS"))
    with pytest.raises(InputError, match=r"--not-missing NA .*--missing NA"):
        fit(path)
    assert fit(path, missing=("NA",)).encoding.classes == ("AS", "EU")
    table = load_table(path, TableOptions(not_missing=("NA",)))
    encoding = prepare_data(table, ColumnOptions(("y",)), SplitOptions(0)).encoding
    assert encoding.classes == ("AS", "EU", "NA")
    assert encoding.read_examples(path).targets[:, 0].tolist() == [2, 1, 0] * 4
    assert any("--not-missing NA" in note for note in fit(make_labeled_csv("NA cat dog")).notes)


def test_row_weight_column_is_reported(fit):
    notes = fit("x,w,y\n1,2,1.5\n2,1,3\n", row_weight="w").notes
    assert "Row weights: w (left out of the inputs)" in notes


def test_totals_row_is_skipped_only_in_training(fit, save):
    path = save("kind,n,y\nsummer,1,2\nb,2,3\nb,1,1.5\nTotal,4,6.5\n")
    prepared = fit(path)
    assert len(prepared.train) == 3
    assert "a row of totals skipped" in prepared.notes[0]
    assert (
        len(prepared.encoding.read_inputs(path)) == len(prepared.encoding.read_examples(path)) == 4
    )
    assert len(fit("kind,n,y\nb,1,2\nb,2,3\nb,1,1.5\nsummer,4,1\n").train) == 4


def test_blank_line_in_single_column_is_missing_value(fit, save):
    encoding = fit("x,y\n1,2\n3,4\n").encoding
    assert encoding.read_inputs(save("x\n\n5\n\n7\n\n")).tolist() == [[2], [5], [2], [7]]


def test_row_equal_to_default_names_is_not_header(fit, save):
    encoding = fit(pd.DataFrame([[1.5, 2, 0], [3.5, 4, 1]]), "2").encoding
    assert encoding.read_inputs(save("1,1\n5,6\n0,1\n")).tolist() == [[1, 1], [5, 6], [0, 1]]
