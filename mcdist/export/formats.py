"""Chooses the format and writes the file."""

import importlib
import os
from dataclasses import replace
from pathlib import Path

from mcdist.data.preprocessing.quantized_lookup import fuse_lookups
from mcdist.errors import InputError
from mcdist.export import FORMATS
from mcdist.export.destination import write_output_atomically
from mcdist.export.exported_model import ExportedModel
from mcdist.model.quantization.predictor import QuantizedPredictor
from mcdist.runs.run import Run, to_run


def export_model(
    run: "Run | str | os.PathLike[str]", output: "str | os.PathLike[str]", format: str | None = None
) -> None:
    """Write a run's model as `json`, `onnx` or `c`; by default, by the suffix of `output`."""
    format = format or Path(output).suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise InputError(f"give --format {'|'.join(FORMATS)}, or a file with that ending")
    importlib.import_module(f"mcdist.export.{format}_format")  # a missing extra is reported first
    run = to_run(run)
    is_quantized = isinstance(run.predictor, QuantizedPredictor)
    columns = tuple(
        replace(column, transforms=fuse_lookups(column.transforms)) if is_quantized else column
        for column in run.encoding.columns
    )
    model = ExportedModel(replace(run.encoding, columns=columns), run.predictor)
    if is_quantized and (model.link or model.exposure):
        raise InputError("an integer model cannot be exported with a link or an exposure")
    module = f"quantized_{format}" if is_quantized else f"{format}_format"
    writer = importlib.import_module(f"mcdist.export.{module}")
    write_output_atomically(output, writer.render_model(model), run.location)
