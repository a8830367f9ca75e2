import pytest

from mcdist.data.io.table import load_table
from mcdist.data.options import ColumnOptions, SplitOptions, TableOptions
from mcdist.data.prepare import prepare_data


@pytest.fixture
def save(tmp_path):
    """Write text to a new file, byte for byte."""

    def write_table(text, encoding="utf-8"):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write_table


@pytest.fixture
def fit(save):
    """Prepare CSV text or another source, unscaled, with every row training in file order."""

    def prepare_source(source, *targets, missing=(), scale=False, **columns):
        source = save(source) if isinstance(source, str) else source
        table = load_table(source, TableOptions(missing=missing))
        options = ColumnOptions(targets or ("y",), scale=scale, **columns)
        return prepare_data(table, options, SplitOptions(0, ordered=True))

    return prepare_source
