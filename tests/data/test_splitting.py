import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcdist.data.options import SplitOptions
from mcdist.data.splitting import split_rows
from mcdist.errors import InputError


def make_classes(*sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


@pytest.mark.parametrize(
    ("rows", "test", "sizes"),
    [(199, 0, [199, 0, 0]), (200, 0, [160, 40, 0]), (240, 0.25, [180, 0, 60])],
)
def test_default_validation_size_depends_on_row_count(rows, test, sizes):
    assert [
        len(split) for split in split_rows(make_classes(rows), SplitOptions(None, test))
    ] == sizes


def test_ordered_rows_keep_their_order():
    splits = split_rows(make_classes(5, 5), SplitOptions(0.25, 0.2, ordered=True))
    assert [split.tolist() for split in splits] == [[0, 1, 2, 3, 4, 5], [6, 7], [8, 9]]


def test_every_window_of_each_split_is_stratified():
    classes = make_classes(900, 100)
    for split in split_rows(classes, SplitOptions(0.25, 0.2)):
        assert classes[split].mean() == 0.1
        assert set(np.convolve(classes[split], np.ones(50, int), "valid")) <= {4, 5, 6}


def test_validation_includes_classes_with_three_rows():
    classes = make_classes(292, 3, 3, 2)
    train, validation, _ = split_rows(classes, SplitOptions(0.1))
    assert np.bincount(classes[validation]).tolist() == [28, 1, 1]
    assert np.bincount(classes[train]).tolist() == [264, 2, 2, 2]


def test_row_order_is_determined_by_seed():
    def get_order(seed):
        return split_rows(make_classes(8), SplitOptions(0, seed=seed))[0].tolist()

    assert get_order(0) == [3, 2, 1, 6, 0, 7, 4, 5]
    assert get_order(1) != get_order(0)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 30), max_size=8), st.floats(0, 0.99), st.floats(0, 0.1))
def test_splits_partition_rows_and_train_every_class(sizes, validation, test):
    classes = make_classes(20, *sizes)
    splits = split_rows(classes, SplitOptions(validation, test))
    assert sorted(np.concatenate(splits)) == list(range(len(classes)))
    assert set(classes[splits[0]]) == set(classes)


@pytest.mark.parametrize("options", [SplitOptions(1), SplitOptions(0, -0.1), SplitOptions(0.5)])
def test_invalid_fractions_are_rejected(options):
    with pytest.raises(InputError, match=r"--validation|--test"):
        split_rows(make_classes(1, 1), options)
