from dataclasses import replace

import pytest

import mcdist
from mcdist.serialization import get_field_keys
from mcdist.summary import RunSummary
from tests.runs.support import MINIMAL_SUMMARY
from tests.support import IRIS


@pytest.mark.parametrize(
    "extra", [{}, {"test_cost": None, "tree": [], "vote": 1}, {"key_of_another_method": 3}]
)
def test_summary_round_trip_preserves_absent_null_and_unknown_keys(extra):
    items = MINIMAL_SUMMARY | extra
    assert RunSummary.from_json(items).to_json() == items


def test_summary_writes_changed_fields_under_their_keys():
    summary = replace(RunSummary.from_json(MINIMAL_SUMMARY), ensemble_size=4, sample_count=9)
    assert summary.to_json() == MINIMAL_SUMMARY | {"vote": 4, "samples": 9}


@pytest.mark.slow
def test_summary_has_field_for_every_key_of_evaluated_run():
    run = mcdist.train(*IRIS, sweeps=20, test=0.2, cv=2, shuffles=1, workers=1)
    assert run.summary.keys() <= set(get_field_keys(RunSummary).values())
    assert run.typed_summary.to_json() == run.summary
