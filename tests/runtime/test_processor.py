import warnings

import pytest

import mcdist
from mcdist.runtime import processor
from tests.support import IRIS


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "+avx2,+fma,-fma4", True),
        ("x86_64-unknown-linux-gnu", "+avx,-fma,-fma4", False),
        ("x86_64-unknown-linux-gnu", "", False),
        ("arm64-apple-darwin", "", True),
    ],
)
def test_fma_is_read_from_processor_features(monkeypatch, triple, features, expected):
    monkeypatch.setattr(processor, "describe_processor", lambda: (triple, "", features))
    assert processor.has_fma() == expected


def test_missing_fma_is_reported_once(monkeypatch, capsys):
    monkeypatch.setattr(processor, "has_fma", lambda: False)
    processor._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for verbose in (True, False, False):
            mcdist.train(*IRIS, task="classify", sweeps=4, workers=1, verbose=verbose)
    assert [item.category for item in caught if "no FMA" in str(item.message)] == [RuntimeWarning]
    assert capsys.readouterr().err.count("no FMA") == 1
