import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mcdist.methods.paper.top_draws import TopDraws


@given(
    st.lists(st.integers(0, 3), max_size=40), st.integers(1, 8), st.randoms(use_true_random=False)
)
def test_top_draws_merge_is_order_independent(costs, capacity, random):
    parts = [
        TopDraws(capacity).add_draws(np.array([index]), np.array([cost + 0.0]))
        for index, cost in enumerate(costs)
    ]
    parts.append(TopDraws(capacity))
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop().merge_result(parts.pop()))
    assert parts[0].indices.tolist() == sorted(range(len(costs)), key=costs.__getitem__)[:capacity]
