"""A dict or a list of records gives the results, messages and errors of a data frame."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.model.ensemble import Ensemble
from mcdist.model.experts import Experts, ExpertTree
from mcdist.model.network import Network

pytestmark = pytest.mark.filterwarnings("ignore::mcdist.DataWarning")
QUICK = {"sweeps": 10, "chains": 1}
CELLS = [None, np.nan, 0, 1, 2.0, -999, 1e9, -1e300, np.inf, True, "2", "5%", "$3", "x", "", "NA"]
CELLS += ["North ", "north", np.float32(0.1), np.int64(2), "2021-03-04", [1]]


def make_table(row_count=300):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "size": random.normal(size=row_count),
            "income": np.where(random.random(row_count) < 0.03, 1e6, random.random(row_count)),
            "age": np.where(random.random(row_count) < 0.1, np.nan, random.random(row_count)),
            "rate": [f"{value}%" for value in random.integers(1, 20, row_count)],
            "flag": random.random(row_count) < 0.5,
            "shop": random.choice(["north", "south", "east"], row_count),
            "grade": pd.Categorical(random.integers(1, 4, row_count)),
            "city": [f"c{code}" for code in random.integers(40, size=row_count)],
            "years": random.uniform(0.5, 2, row_count),
        }
    )
    return table, random.poisson(np.exp(table["size"] / 2) * table.years)


@pytest.fixture(scope="module")
def run():
    options = {"cost": "poisson", "exposure": "years", "missing": "-999"}
    return mcdist.train(*make_table(), workers=1, sweeps=20, **options)


def capture_outcome(run, data):
    messages = []
    try:
        columns = run.predictions(data, on_message=messages.append, interval=0.9)
    except InputError as error:
        return str(error)
    typed_messages = [(type(message), message) for message in messages]
    return {name: values.tolist() for name, values in columns.items()}, typed_messages


def test_each_record_equals_its_row_of_batch(run):
    table = make_table()[0][:60]
    records, expected = table.to_dict("records"), run.predict(table).tolist()
    assert [run.predict(record)[0] for record in records] == expected
    assert run.predict(records).tolist() == run.predict(table.to_dict("list")).tolist() == expected


def test_plain_records_are_not_read_as_table(run, monkeypatch):
    table = make_table()[0].assign(rate=0.05).dropna().query("income < 2")[:20]
    expected = run.predict(table).tolist()
    monkeypatch.delattr(Encoding, "read_new_rows")
    assert run.predict(table.to_dict("records")).tolist() == expected


@pytest.mark.parametrize("name", list(make_table()[0]))
def test_unusual_cell_gives_outcome_of_data_frame(run, name):
    plain = make_table()[0].dropna().assign(rate=0.05).to_dict("records")[0]
    for cell in CELLS:
        record = plain | {name: cell}
        assert capture_outcome(run, record) == capture_outcome(run, pd.DataFrame([record])), cell


def test_record_keys_match_like_column_names(run):
    record = make_table()[0].to_dict("records")[0]
    renamed = {name.upper(): value for name, value in reversed(record.items())} | {"id": 7}
    assert run.predict(renamed) == run.predict(record)
    del record["shop"]
    with pytest.raises(InputError, match="has no column 'shop', which the run needs"):
        run.predict(record)


@pytest.mark.parametrize(
    ("data", "message"),
    [({}, "is empty"), ([{"a": 1}, 2], "row 2 is not"), ({"a": [1], "b": []}, "differ in length")],
)
def test_malformed_records_are_rejected(run, data, message):
    with pytest.raises(InputError, match=message):
        run.predict(data)


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"hidden_layer_sizes": 2}])
def test_classifier_predicts_records_with_dates(options):
    table, y = make_table(80)
    table["day"] = pd.date_range("2020-01-01", periods=80, freq="3D")
    classifier = mcdist.MonteCarloClassifier(**QUICK, **options).fit(table, y > 0)
    records, expected = table[:4].to_dict("records"), classifier.predict_proba(table[:4])
    for estimator in (classifier, pickle.loads(pickle.dumps(classifier))):
        actual = np.vstack([estimator.predict_proba(record) for record in records])
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(estimator.predict(records), classifier.predict(table[:4]))


def test_regressor_fits_records_and_warns_on_every_call():
    table, y = make_table(80)
    records = table[["size", "shop"]].to_dict("records")
    regressor = mcdist.MonteCarloRegressor(**QUICK).fit(records, y)
    assert regressor.predict(records[0]).tolist() == regressor.predict(records)[:1].tolist()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            regressor.predict({"size": 0.0, "shop": "west"})
    assert ["did not see" in str(warning.message) for warning in caught] == [True, True]


@pytest.mark.parametrize("pooling", ["outputs", "probabilities"])
@pytest.mark.parametrize("sizes", [(3, 1), (5, 9, 1), (70, 3, 11, 4), (2, 2, 70)])
@pytest.mark.parametrize("member_count", [1, 67])
def test_single_row_kernel_equals_batch_kernel(pooling, sizes, member_count):
    random, network = np.random.default_rng(0), Network(sizes, "tanh")
    members, draws = (
        random.normal(size=(*shape, network.weight_count)).astype("f4")
        for shape in [(member_count,), (2, 3)]
    )
    tree = ExpertTree(np.array([1]), np.zeros(1, "f4"), np.array([[-1, -2]]))
    ensemble = Ensemble(members, pooling=pooling, experts=Experts(sizes, (tree,), (draws,), 0.25))
    inputs = random.normal(size=(6, sizes[0])).clip(0).astype("f4")
    actual = np.vstack([ensemble.compute_outputs(network, row[None]) for row in inputs])
    np.testing.assert_array_equal(actual, ensemble.compute_outputs(network, inputs))
