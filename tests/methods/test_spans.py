from hypothesis import given
from hypothesis import strategies as st

from mcdist.methods import spans

span_lists = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)


def list_indices(pairs):
    return [index for start, stop in pairs for index in range(start, stop)]


@given(span_lists, st.integers(0, 20), st.integers(20, 50))
def test_spans_match_set_operations(covered, start, stop):
    assert list_indices(spans.merge_spans(covered)) == sorted(set(list_indices(covered)))
    free = spans.find_gaps(covered, start, stop)
    assert list_indices(spans.split_spans(free, 3)) == sorted(
        set(range(start, stop)) - set(list_indices(covered))
    )
