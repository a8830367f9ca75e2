"""Every transform, and any composition of transforms, gives `predict`'s results in every format."""

import json
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.data.preprocessing.cycle import Cycle
from mcdist.data.preprocessing.features import CategoryColumn, NumberColumn
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.interval_index import IntervalIndex
from mcdist.data.preprocessing.is_missing import IsMissing
from mcdist.data.preprocessing.lookup import Lookup
from mcdist.data.preprocessing.one_hot import NO_INDEX, OneHot
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.quantized_lookup import QuantizedLookup
from mcdist.data.preprocessing.standardize import Standardize
from mcdist.data.preprocessing.transform import Branch, Branches, Transform
from mcdist.export import c_columns, json_columns, onnx_columns, quantized_c
from mcdist.model.quantization.quantizer import Quantizer
from mcdist.serialization import stored
from tests.export.quantized_support import assert_quantized_exports_agree
from tests.export.support import JSON_TRANSFORMS, READERS, assert_exports_agree

pytestmark = [pytest.mark.service, pytest.mark.filterwarnings("ignore::mcdist.errors.DataWarning")]

IMPUTE = Impute(0.25)
CURVE = PiecewiseLinear((-1.5, -0.1, 0.3, 2.0), (-1.0, 0.1, 0.7, 1 / 3))
QUANTIZER = Quantizer.from_range(-300, 300, bits=8, decimals=2)
QUANTIZE = Quantize(replace(QUANTIZER, extras=(Quantizer.from_range(-20, 50, 8, 2),)))
EXAMPLES = {
    Impute: IMPUTE,
    OutlierBounds: OutlierBounds(-1.5, 2.0, -0.5, 1.0),
    Standardize: Standardize(-0.3, 1.7),
    PiecewiseLinear: CURVE,
    OneHot: OneHot((2, NO_INDEX, 0), ("two", "untrained", "zero"), level=3),
    IsMissing: Branches((Branch((IMPUTE,)), Branch((IsMissing(2),), "~missing"))),
    Lookup: Lookup(((0.5, -1.0), (2.0, 0.25))),
    Quantize: QUANTIZE,
    Cycle: Cycle(-0.5, 2.0),
    IntervalIndex: IntervalIndex((-2.0, -1.5, 0.0, 1.0, 2.0), 0.3),
    Branches: Branches((Branch((), "~linear"), Branch((CURVE,), "~curve"))),
}
NEW_ROWS = pd.DataFrame(
    {
        "x": [np.nan, -999, -40, -1.5, -0.105, 0, 0.005, 0.3, 1, 2, 2.5, 40],
        "city": ["Oslo", "Lima", "Rome", None, "Atlantis", "Lima"] * 2,
    }
)


@stored("test.complement")
@dataclass(frozen=True)
class Complement(Transform):
    total: Annotated[int, "total"]

    def apply(self, values, on_warning):
        return [self.total - values]


@pytest.fixture
def complement_emitters(monkeypatch):
    emitters = {
        json_columns: lambda step: {"type": "complement", "total": step.total},
        onnx_columns: lambda graph, step, x: [graph("Sub", float(step.total), x)],
        c_columns: lambda code, step, x: [f"{step.total} - {x}"],
        quantized_c: lambda entry, step, x: [f"({step.total} - {x})"],
    }
    for module, emitter in emitters.items():
        monkeypatch.setitem(module.TRANSFORM_EMITTERS, Complement, emitter)
    monkeypatch.setitem(JSON_TRANSFORMS, "complement", lambda step, x: [step["total"] - x])


@pytest.fixture
def train_with(monkeypatch, tmp_path):
    """Return a function that trains with the given transforms, and loads the stored run."""

    def train_run(transforms, column_type=NumberColumn, **options):
        x = np.tile([-2, -1.2, -0.4, 0, 0.2, 1, 2, 2.5], 9)
        frame = pd.DataFrame({"x": x, "city": ["Lima", "Oslo", "Rome"] * 24})
        frame["y"] = np.sin(x) + x + np.arange(72) % 3
        options |= {"missing": "-999", "hidden": 0, "sweeps": 20, "workers": 1}
        with monkeypatch.context() as patch:
            patch.setattr(
                column_type, "fit_transforms", lambda self, *_: replace(self, transforms=transforms)
            )
            trained = mcdist.train(frame, target="y", run=tmp_path / "run", **options)
        loaded = mcdist.load(tmp_path / "run")
        assert loaded.encoding == trained.encoding
        assert transforms in [column.transforms for column in loaded.encoding.columns]
        assert (
            len(
                set(
                    loaded.predict(
                        NEW_ROWS.assign(city="Oslo") if column_type is NumberColumn else NEW_ROWS
                    )
                )
            )
            > 1
        )
        return loaded

    return train_run


def test_examples_cover_every_transform():
    types = {cls for cls in Transform.__subclasses__() if cls.__module__.startswith("mcdist.")}
    # An integer export derives a QuantizedLookup from the example of Lookup.
    assert types | {Branches} == {*EXAMPLES, QuantizedLookup}


@pytest.mark.parametrize("arithmetic", ["float", "integer"])
@pytest.mark.parametrize("cls", EXAMPLES, ids=lambda cls: cls.__name__)
def test_transform_matches_predict_in_every_format(cls, arithmetic, train_with, tmp_path):
    transforms = (EXAMPLES[cls],) if cls in (Impute, IsMissing, Lookup) else (IMPUTE, EXAMPLES[cls])
    if arithmetic == "float":
        assert_exports_agree(train_with(transforms), NEW_ROWS, tmp_path)
        return
    run = train_with(transforms if cls is Quantize else (*transforms, QUANTIZE), bits=8)
    is_packable = cls in (Impute, Quantize)  # test_levels.py covers those of categories
    assert_quantized_exports_agree(run, NEW_ROWS, tmp_path, includes_c=is_packable)
    if not is_packable:
        with pytest.raises(mcdist.InputError, match="integer C export"):
            mcdist.export_model(run, tmp_path / "model.c")


@pytest.mark.parametrize("options", [{}, {"bits": 8}], ids=["float", "integer"])
def test_new_transform_needs_only_class_and_emitters(options, train_with, request, tmp_path):
    run = train_with((IMPUTE, QUANTIZE, Complement(255)), **options)
    for name in READERS:
        with pytest.raises(mcdist.InputError, match="has no emitter for Complement"):
            mcdist.export_model(run, tmp_path / f"model.{name}")
    request.getfixturevalue("complement_emitters")
    assert_agree = assert_quantized_exports_agree if options else assert_exports_agree
    assert_agree(run, NEW_ROWS, tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    assert document["format_version"] == (2 if options else 4)
    assert ["transforms" in column for column in document["columns"]] == [True, False]


def test_nested_branches_compose_outputs_names_and_prior_groups(train_with, tmp_path):
    basis = Branches((Branch((), "~1"), Branch((CURVE,), "~2", prior_group=2)))
    lookup = Lookup(((0.5, -1.0, 2.0), (3.0, 1.0, 7.0)))
    per_output = Branches(
        (Branch((Standardize(0.4, 1.1), basis)), Branch((Standardize(3.0, 2.0),)))
    )
    effects = Branch((lookup, per_output), "~effect", prior_group=1)
    run = train_with((Branches((effects, Branch((OneHot((2,), ("Rome",)),)))),), CategoryColumn)
    city = run.encoding.columns[1]
    assert city.feature_names == ["city~effect1~1", "city~effect1~2", "city~effect2", "city=Rome"]
    assert city.prior_groups == [1, 2, 1, 0]
    effect = (2.0 - 0.4) / 1.1
    expected = [effect, np.interp(effect, CURVE.xs, CURVE.ys), 2, 1]
    assert run.encoding.read_inputs(NEW_ROWS)[2, -4:].tolist() == pytest.approx(expected)
    assert_exports_agree(run, NEW_ROWS, tmp_path)


def test_column_type_without_emitter_is_rejected(train_with, monkeypatch, tmp_path):
    class DateColumn(NumberColumn):
        pass

    run = train_with((IMPUTE, Standardize()))
    columns = (DateColumn("x", 1, (IMPUTE, Standardize())), run.encoding.columns[1])
    monkeypatch.setattr(type(run), "encoding", replace(run.encoding, columns=columns))
    for name in READERS:
        with pytest.raises(mcdist.InputError, match="has no emitter for DateColumn"):
            mcdist.export_model(run, tmp_path / f"model.{name}")
