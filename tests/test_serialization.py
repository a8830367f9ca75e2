import json
import math
from dataclasses import dataclass
from typing import Annotated

import pytest

from mcdist.model.decision import Decision
from mcdist.serialization import from_json, stored, to_json


@dataclass(frozen=True)
class Bound:
    value: Annotated[float, "limit"] = 0.0


@dataclass(frozen=True)
class Container:
    bounds: Annotated[tuple[Bound | None, ...], "limits"]
    decision: Annotated[Decision, "rule"] = Decision()


def test_untagged_dataclass_round_trips_by_annotation():
    container = Container((Bound(math.inf), None), Decision(2.0))
    data = json.loads(json.dumps(to_json(container), allow_nan=False))
    assert data["limits"] == [{"limit": {"float": "inf"}}, None]
    assert data["rule"]["type"] == "decision"
    assert from_json(data, cls=Container) == container


def test_absent_key_takes_default_and_unknown_key_is_ignored():
    assert from_json({"limits": [{"retired": 1}]}, cls=Container) == Container((Bound(),))


def test_field_without_key_is_rejected():
    @dataclass
    class Unkeyed:
        count: int

    with pytest.raises(TypeError, match=r"Unkeyed\.count needs a key"):
        stored("unkeyed")(Unkeyed)
