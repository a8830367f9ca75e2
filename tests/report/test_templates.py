"""Jinja resolves attributes at render time, so a stale name could hide in a rare branch."""

import dataclasses

import pytest
from jinja2 import nodes

from mcdist.data.preprocessing.encoder import Encoding
from mcdist.evaluation import verdicts
from mcdist.report.charts import Axis, Chart
from mcdist.report.coverage import IntervalCoverage
from mcdist.report.dendrogram import Dendrogram
from mcdist.report.effects import ColumnEffect
from mcdist.report.explained_rows import ExplainedRow, ExplainedRows
from mcdist.report.fit import FitSection
from mcdist.report.headline_errors import HeadlineErrors
from mcdist.report.importance import ImportanceTable
from mcdist.report.page import create_environment
from mcdist.report.segments import SegmentResults
from mcdist.report.strips import Strips
from mcdist.report.summary_charts import Headline
from mcdist.report.weights import WeightGroup
from mcdist.summary import NodeSummary, RunSummary

ENVIRONMENT = create_environment()
# The type of the value that a variable or an attribute of each name holds in the templates.
TYPES = {
    **dict.fromkeys(["axis", "x", "y"], Axis),
    "chart": Chart,
    "columns": ImportanceTable,
    "dendrogram": Dendrogram,
    "effect": ColumnEffect,
    "explained": ExplainedRows,
    "result": IntervalCoverage,
    "row": ExplainedRow,
    "segments": SegmentResults,
    "target_errors": HeadlineErrors,
    "encoding": Encoding,
    "fit": FitSection,
    "group": WeightGroup,
    "headline": Headline,
    "node": NodeSummary,
    "sizes": Chart,
    "split": verdicts.EvaluatedSplit,
    "strips": Strips,
    "Strips": Strips,
    "summary": RunSummary,
    "verdicts": verdicts,
}


def list_attributes(owner):
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return [*dir(owner), *(field.name for field in fields)]


@pytest.mark.parametrize("name", ENVIRONMENT.list_templates(["jinja"]))
def test_template_attributes_and_filters_exist(name):
    source, _, _ = ENVIRONMENT.loader.get_source(ENVIRONMENT, name)
    tree = ENVIRONMENT.parse(source)
    for access in tree.find_all(nodes.Getattr):
        owner_name = getattr(access.node, "name", None) or getattr(access.node, "attr", None)
        if owner_name in TYPES:
            assert access.attr in list_attributes(TYPES[owner_name]), (owner_name, access.lineno)
    assert {call.name for call in tree.find_all(nodes.Filter)} <= ENVIRONMENT.filters.keys()
