"""A custom cost and a custom activation.

    mcdist train sales.csv --target demand --cost examples/own_cost.py:lost_profit \\
        --activation examples/own_cost.py:three_levels
"""

import numpy as np

import mcdist


@mcdist.per_row
def lost_profit(demand, stock):
    """A missed sale loses 3, an unsold item 1, and running out at all another 5."""
    return 5 + 3 * (demand - stock) if stock < demand else stock - demand


def three_levels(z):
    return np.sign(z) * (abs(z) > 0.5)
