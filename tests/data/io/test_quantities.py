import pandas as pd
import pytest

from mcdist.errors import InputError


def make_frame(cells):
    return pd.DataFrame({"x": cells, "y": [row + 0.5 for row in range(len(cells))]})


@pytest.mark.parametrize(
    ("cells", "values", "expected_note"),
    [
        (["2.58%", "-1.5 %", "0", "(3%)"], [0.0258, -0.015, 0, -0.03], "% as hundredths"),
        (["$3,188.47", "-$5", "$-6", "($7)", "8", "$ -"], [3188.47, -5, -6, -7, 8, 0], "in $"),
        (["$3,188", "$12"], [3188, 12], "in $"),
        (["1.234,50 €", "7,25 €"], [1234.5, 7.25], "in €"),
        (["USD 5", "USD 1.5bn"], [5, 1.5e9], "in USD"),
        (["Rs.1,23,456", "Rs.100"], [123456, 100], "in Rs."),
        (["35.31K", "1.2M", "950", "2B"], [35310, 1.2e6, 950, 2e9], "K, M and B"),
        (["1.37kg", "2 kg"], [1.37, 2], "in kg"),
        (["1.37m", "2m"], [1.37, 2], "in m"),
        (["1 day", "2 days"], [1, 2], "in day"),
        (["−3.5°C", "20°C"], [-3.5, 20], "in °C"),
        (["(47.18)", "63.2", "(1,200.5)"], [-47.18, 63.2, -1200.5], "brackets as negative"),
        (["47.18-", "63.2"], [-47.18, 63.2], "a trailing minus"),
    ],
)
def test_formatted_numbers_are_parsed(cells, values, expected_note, fit, save):
    text = make_frame(cells).to_csv(index=False)
    prepared = fit(text, keeps_values=True)
    assert prepared.values["train"][:, 0].tolist() == values
    assert any(
        note.startswith("Read as numbers") and expected_note in note for note in prepared.notes
    )
    assert fit(text, "x", task="regress").train.targets[:, 0].tolist() == values
    for row, features in enumerate(prepared.train.inputs.tolist()):
        single_row = save(make_frame(cells[row : row + 1]).to_csv(index=False))
        assert prepared.encoding.read_inputs(single_row).tolist() == [features]


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ("{}kg", "3lb", "is in lb, but training had it in kg"),
        ("${}", "€3", "is in €"),
        ("{}", "3%", "training had plain numbers"),
        ("{}%", "3", "seems to lack the %"),
    ],
)
def test_prediction_table_must_use_training_unit(trained, given, message, fit):
    encoding = fit(make_frame([trained.format(size) for size in range(1, 9)])).encoding
    assert encoding.read_inputs(make_frame([0.03125])).tolist() == [[0.03125]]
    with pytest.raises(InputError, match=message):
        encoding.read_inputs(make_frame([given]))


@pytest.mark.parametrize(
    ("form", "invalid_cell", "advice"),
    [("{}.5kg", "300g", "one unit"), ("{}.5%", "7", "one unit"), ("${}.99", "ask", "--missing")],
)
def test_inconsistent_cell_is_reported_with_hint(form, invalid_cell, advice, fit):
    with pytest.raises(InputError, match=f"row 31 .*'{invalid_cell}'.*{advice}") as error_info:
        fit(make_frame([*map(form.format, range(30)), invalid_cell]), "x")
    assert "classify" not in str(error_info.value)
