"""The model as one C99 file, which repeats the kernel's float arithmetic exactly."""

import hashlib
import re
from typing import Any

import jinja2
import numpy as np

from mcdist import __version__
from mcdist.export.c_categories import build_category_tables
from mcdist.export.c_columns import emit_column
from mcdist.export.c_function import format_array
from mcdist.export.exported_model import ExportedModel, has_text_categories
from mcdist.export.flat_forest import FlatForest
from mcdist.export.tracing import Instruction

_TYPES = {"float": "float", "bits": "uint32_t", "mask": "int"}
_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "greater": "{} > {}",
    "equal": "{} == {}",
    "sqrt": "sqrtf({})",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "negate": "-({})",
    "absolute": "fabsf({})",
    "fma": "fmaf({}, {}, {})",
    "where": "{1} ? {0} : {2}",
    "to_bits": "((union word){{.number = {}}}).bits",
    "from_bits": "((union word){{.bits = {}}}).number",
    "to_float": "(float)(int32_t){}",
}


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcdist.export", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        string=_format_string, braced=format_array, float32=_format_float32, floats=_format_floats
    )
    return environment


def render_model(model: ExportedModel) -> bytes:
    columns, functions = model.encoding.columns, model.trace_functions()
    names = [*(column.name for column in columns), *model.extra_column_names]
    indexes = {name: index for index, name in enumerate(names)}
    return render_template(
        "model.c.jinja",
        model,
        weights=model.weights,
        forest=model.experts and FlatForest.from_experts(model.experts),
        max_width=max(max(sizes[1:]) for sizes in model.layer_sizes),
        names=names,
        cost_indexes=[indexes[name] for name in model.cost_columns],
        column_bodies=[emit_column(column, model) for column in columns],
        functions={name: _emit_function_body(program) for name, program in functions.items()},
        **build_category_tables(model, has_text_categories),
    )


def render_template(name: str, model: ExportedModel, **variables: Any) -> bytes:
    """Return the source of template `name` for `model`, inside an include guard.

    The guard is named after the source, so a second, different model is never silently skipped.
    """
    variables |= {"model": model, "encoding": model.encoding, "predictor": model.predictor}
    source = _create_environment().get_template(name).render(version=__version__, **variables)
    guard = f"MCDIST_MODEL_{hashlib.sha256(source.encode()).hexdigest()[:16].upper()}"
    comment, _, code = source.partition(" */\n")
    return f"{comment} */\n#ifndef {guard}\n#define {guard}\n\n{code}\n#endif\n".encode("ascii")


def _emit_function_body(program: list[Instruction]) -> list[str]:
    names = ["z"]
    lines: list[str] = []
    for step in program[1:]:
        if step.operation == "constant":
            is_float = step.value_type == "float"
            names.append(_format_float32(step.constant) if is_float else f"{step.constant}u")
            continue
        expression = _EXPRESSIONS[step.operation].format(*(names[k] for k in step.operands))
        names.append(f"t{len(lines)}")
        lines.append(f"const {_TYPES[step.value_type]} {names[-1]} = {expression};")
    return [*lines, f"return {names[-1]};"]


def _format_float32(value: float) -> str:
    return f"{np.float32(value)!s}f"


def _format_string(text: object) -> str:
    """Return a C literal in which no part of `text` can end it, or form a trigraph or comment."""
    content = text if isinstance(text, bytes) else str(text).encode(errors="backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % match[0][0], content)
    return f'"{escaped.decode()}"'


def _format_floats(values: np.ndarray) -> str:
    return format_array(map(_format_float32, values))
