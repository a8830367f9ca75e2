"""Sets of indices as sorted, disjoint (start, stop) pairs, which record completed work."""

import bisect
import math
from collections.abc import Iterable, Iterator

Spans = tuple[tuple[int, int], ...]


def merge_spans(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
    return tuple(merged)


def count_indices(spans: Iterable[tuple[int, int]]) -> int:
    return sum(stop - start for start, stop in spans)


def contains_index(spans: Spans, index: int) -> bool:
    after = bisect.bisect(spans, (index, math.inf))
    return after > 0 and index < spans[after - 1][1]


def find_gaps(covered: Iterable[tuple[int, int]], start: int, stop: int) -> Spans:
    """Return the spans between `start` and `stop` that are not in `covered`."""
    clipped = (min(stop, max(start, edge)) for span in merge_spans(covered) for edge in span)
    edges = [start, *clipped, stop]
    return merge_spans(zip(edges[::2], edges[1::2], strict=True))


def split_spans(spans: Spans, max_length: int) -> Iterator[tuple[int, int]]:
    for start, stop in spans:
        for first in range(start, stop, max_length):
            yield first, min(first + max_length, stop)
