"""Converts any library's data frames and series to pandas, so that one reader serves them all."""

import re
import sys
from typing import Any

import numpy as np

from mcdist.data.limits import check_shape
from mcdist.errors import InputError

# PyArrow stores an unnamed pandas index under such names.
_INDEX_NAME = re.compile(r"__index_level_\d+__")


def convert_to_pandas(source: Any) -> Any:
    """Return a frame or series of Dask or Narwhals as pandas, and anything else unchanged.

    A lazy frame is collected. Narwhals' own `to_pandas` is not used, since it needs PyArrow.
    """
    if isinstance(source, np.ndarray | list | tuple):
        return source
    import pandas as pd

    # Narwhals rejects the duplicate column names that pandas allows.
    if isinstance(source, pd.DataFrame | pd.Series):
        return source
    dask_frames = sys.modules.get("dask.dataframe")
    if dask_frames and isinstance(source, dask_frames.DataFrame | dask_frames.Series):
        return _compute_dask_frame(source)
    import narwhals as nw

    try:
        wrapped = nw.from_native(_convert_to_chunked(source), pass_through=True, allow_series=True)
        if isinstance(wrapped, nw.LazyFrame):
            wrapped = wrapped.collect()
    except nw.exceptions.NarwhalsError as error:
        raise InputError(f"cannot read the data frame: {' '.join(str(error).split())}") from error
    if isinstance(wrapped, nw.Series):
        return _convert_series(wrapped).rename(wrapped.name or None)
    if not isinstance(wrapped, nw.DataFrame):
        return source
    columns = {series.name: _convert_series(series) for series in wrapped.iter_columns()}
    frame = pd.DataFrame(columns, copy=False)
    if index_names := [name for name in columns if _INDEX_NAME.fullmatch(str(name))]:
        return frame.set_index(index_names).rename_axis([None] * len(index_names))
    return frame


def _compute_dask_frame(frame: Any) -> Any:
    """Count the rows on the workers, and fetch them only if they are within the limits."""
    source = "the Dask DataFrame"
    column_count = len(frame.columns) if frame.ndim == 2 else 1
    row_count = start = 0
    check_shape(source, row_count, column_count)
    while start < frame.npartitions:
        stop = 2 * start + 1  # doubling needs few computations, and stops soon after the limit
        row_count += len(frame.partitions[start:stop])
        check_shape(source, row_count, column_count, is_partial=True)
        start = stop
    return frame.compute()


def _convert_to_chunked(source: Any) -> Any:
    """Narwhals takes PyArrow's tables and chunked arrays, but not a single chunk of either."""
    from narwhals.dependencies import get_pyarrow

    pyarrow = get_pyarrow()
    if pyarrow and isinstance(source, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([source])
    if pyarrow and isinstance(source, pyarrow.Array):
        return pyarrow.chunked_array([source])
    return source


def _convert_series(series: Any) -> Any:
    import narwhals as nw
    import pandas as pd

    dtype = series.dtype
    if dtype in (nw.Categorical, nw.Enum):
        # PyArrow's `to_numpy` turns a dictionary array's nulls into one of its values.
        return pd.Series(series.to_list(), dtype="category")
    if dtype in (nw.Int128, nw.UInt128):  # which NumPy lacks
        series = series.cast(nw.Float64)
    is_naive_datetime = dtype == nw.Datetime and dtype.time_zone is None
    if dtype.is_numeric() or is_naive_datetime or dtype in (nw.Boolean, nw.String, nw.Duration):
        values = series.to_numpy()
        return pd.Series(values, dtype=values.dtype, copy=False)
    return pd.Series(series.to_list(), dtype=object)
