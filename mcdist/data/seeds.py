"""Seeds for random choices of rows, independent of the streams that generate users' data."""

import hashlib


def derive_seed(purpose: str, seed: int = 0) -> int:
    """Return the seed of the stream named `purpose`, in [2**31, 2**32).

    A table may be drawn from `default_rng(seed)`, `default_rng([seed, n])` or their spawned
    children. Rows chosen by one of those streams would be sorted by a column of that table.
    """
    digest = hashlib.sha256(f"mcdist {purpose} {seed}".encode()).digest()
    return int.from_bytes(digest[:4], "big") | 2**31
