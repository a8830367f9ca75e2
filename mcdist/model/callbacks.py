"""Lets the kernel call a custom function: compiled if Numba supports it, else through Python."""

import ctypes
import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np

from mcdist.errors import InputError
from mcdist.kernel.columns import compile_activation, view_float32, view_float64
from mcdist.kernel.pointers import call_address
from mcdist.kernel.scorer import MEASURE_SIGNATURE, Scorer, view_context
from mcdist.model.activations import get_activation
from mcdist.model.costs import LossSpec
from mcdist.model.examples import Examples
from mcdist.model.function_state import compute_state_digest
from mcdist.model.network import Network
from mcdist.model.user_function import UserFunction


class PythonCallback:
    """Exposes `function` at a C address. An exception in it stops `scorer`, which raises it."""

    def __init__(
        self,
        scorer: Scorer,
        custom: UserFunction,
        argument_count: int,
        function: Callable[..., float],
    ) -> None:
        def call_guarded(*integers: int) -> float:
            try:
                return np.nan if scorer.error else function(*integers)
            except BaseException as error:
                is_unexpected = isinstance(error, Exception) and not isinstance(error, InputError)
                scorer.record_failure(custom.wrap_error(error) if is_unexpected else error)
            return np.nan

        prototype = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * argument_count)
        self._function = prototype(call_guarded)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value


def view_float_buffer(address: int, count: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_float * count).from_address(address)), np.float32)


def to_scalar(custom: UserFunction, result: Any) -> float:
    if isinstance(result, float):
        return result
    if result is None or np.size(result) != 1:
        description = "None" if result is None else f"an array of shape {np.shape(result)}"
        raise InputError(f"{custom.name} returned {description}, but a cost must return one number")
    return float(np.asarray(result).item())


def _try_compiling(
    custom: UserFunction, build_wrapper: Callable[[Any], Any], signature: str
) -> Any:
    """Return `build_wrapper(jitted function)` as a C function, or None if Numba fails."""
    function = getattr(custom.get_callable(), "py_func", custom.get_callable())
    try:
        with warnings.catch_warnings(action="ignore"):
            jitted = numba.njit(function, error_model="numpy", boundscheck=True)
            return numba.cfunc(signature, error_model="numpy")(build_wrapper(jitted))
    except Exception:  # Numba raises many exception types for unsupported code
        return None


# When a compiled function raises, the Python version is called with the same arguments, so that the
# user sees the original exception.


def build_activation(scorer: Scorer, custom: UserFunction) -> Any:
    """Return `custom` as a C function (context, address, count) that works in place."""
    function = custom.get_callable()

    def apply(_: int, address: int, count: int) -> float:
        values = view_float_buffer(address, count)
        with np.errstate(all="ignore"):
            try:
                result = np.asarray(function(values))
            except (TypeError, ValueError):  # the function accepts only scalars
                result = np.array([function(value) for value in values.tolist()])
        if result.shape != values.shape:
            raise InputError(
                f"{custom.name} returned shape {result.shape} for shape {values.shape}, "
                "but an activation must return one number for each that it is given"
            )
        values[:] = result
        return 0.0

    callback = PythonCallback(scorer, custom, 3, apply)
    scorer.set_fields(activation_in_python=callback)
    return _compile_custom_activation(_FunctionKey(custom)) or callback


def get_activation_address(scorer: Scorer, network: Network) -> int:
    """Return the address of the activation of `network`, valid for the lifetime of `scorer`."""
    if isinstance(network.activation, UserFunction):
        function = build_activation(scorer, network.activation)
        scorer.set_fields(activation=function)
        return function.address
    return get_builtin_activation_address(network.activation)


def get_builtin_activation_address(name: str) -> int:
    apply = get_activation(name).apply
    assert apply
    # A function from outside the package may read globals that change between calls.
    is_constant = apply.__module__.startswith("mcdist.")
    return (_compile_activation_once if is_constant else compile_activation)(name, apply)


_compile_activation_once = functools.cache(compile_activation)


def can_compile_activation(custom: UserFunction) -> bool:
    return _compile_custom_activation(_FunctionKey(custom)) is not None


def can_compile_cost(custom: UserFunction, loss_spec: LossSpec) -> bool:
    """Return whether Numba can compile the per-row cost `custom`."""
    is_classification = bool(loss_spec.class_count)
    return bool(_compile_measure(_FunctionKey(custom), is_classification, loss_spec.output_count))


@dataclass(unsafe_hash=True)
class _FunctionKey:
    """A cache key that covers a function's current state, since Numba freezes captured values."""

    custom: UserFunction = field(compare=False)
    digest: str = field(init=False)

    def __post_init__(self) -> None:
        self.digest = compute_state_digest(self.custom.get_callable())


@functools.lru_cache(maxsize=32)
def _compile_custom_activation(key: _FunctionKey) -> Any:
    def build_wrapper(function: Any) -> Any:
        def apply(context: int, address: int, count: int) -> float:
            values, done_count = view_float32(address, count), 0
            try:
                for index in range(count):
                    values[index] = function(values[index])
                    done_count = index + 1
            except Exception:
                fallback = view_context(context).activation_in_python
                call_address(fallback, (context, address + 4 * done_count, count - done_count))
            return 0.0

        return apply

    return _try_compiling(key.custom, build_wrapper, "f8(i8, i8, i8)")


def compile_row_losses(loss_spec: LossSpec) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a regression's per-row cost as a function of (targets, predictions).

    Both have shape (rows, outputs). The loss is infinite where the cost raises or returns NaN.
    """
    custom = loss_spec.cost
    assert isinstance(custom, UserFunction)
    function, has_one_output = custom.get_callable(), loss_spec.output_count == 1
    compiled = _compile_row_loop(_FunctionKey(custom), has_one_output)

    def compute_losses(targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        arrays = [np.array(values, float, order="C") for values in (targets, predictions)]
        losses = np.full(len(targets), np.inf)
        if compiled:
            compiled.ctypes(*(array.ctypes.data for array in (*arrays, losses)), *targets.shape)
        else:
            rows = zip(*(array[:, 0] if has_one_output else array for array in arrays), strict=True)
            with np.errstate(all="ignore"):
                for index, (target, prediction) in enumerate(rows):
                    with suppress(Exception):
                        losses[index] = to_scalar(custom, function(target, prediction))
        return np.where(np.isnan(losses), np.inf, losses)

    return compute_losses


@functools.lru_cache(maxsize=32)
def _compile_row_loop(key: _FunctionKey, has_one_output: bool) -> Any:
    def build_wrapper(function: Any) -> Any:
        def fill_losses(
            first: int, second: int, out: int, row_count: int, output_count: int
        ) -> None:
            targets = view_float64(first, (row_count, output_count))
            predictions = view_float64(second, (row_count, output_count))
            losses = view_float64(out, row_count)
            for row in range(row_count):
                try:
                    if has_one_output:
                        losses[row] = function(targets[row, 0], predictions[row, 0])
                    else:
                        losses[row] = function(targets[row], predictions[row])
                except Exception:
                    losses[row] = np.inf

        return fill_losses

    return _try_compiling(key.custom, build_wrapper, "void(i8, i8, i8, i8, i8)")


def build_measure(
    scorer: Scorer, loss_spec: LossSpec, examples: Examples, values: np.ndarray
) -> Any:
    """Return the custom cost as a C function of an array shaped as `values`: (outputs, rows)."""
    custom = loss_spec.cost
    assert isinstance(custom, UserFunction)
    function, is_classification = custom.get_callable(), bool(loss_spec.class_count)
    truth = examples.targets.astype(int if is_classification else float)
    truth = truth[:, 0] if truth.shape[1] == 1 else truth
    truth.flags.writeable = False
    shape = values.shape
    mean, scale = np.array(loss_spec.target_mean), np.array(loss_spec.target_scale)
    is_per_row = getattr(function, "mcdist_per_row", False)
    weight_keywords = {} if (examples.weights == 1).all() else {"sample_weight": examples.weights}
    names = loss_spec.cost_column_names
    columns = dict(zip(names, np.array(examples.cost_values).T, strict=True)) if names else {}

    def select_columns(rows: int | slice) -> dict[str, Any]:
        return {"columns": {name: columns[name][rows] for name in names}} if names else {}

    def measure(_: int, address: int, *__: int) -> float:
        outputs = view_float_buffer(address, shape[0] * shape[1]).reshape(shape)[:, : len(truth)]
        outputs = outputs[0] if len(outputs) == 1 else outputs.T
        predictions = outputs.astype(float) if is_classification else outputs * scale + mean
        if not is_per_row:
            keywords = weight_keywords | select_columns(slice(None))
            return to_scalar(custom, function(truth, predictions, **keywords))
        losses = [
            to_scalar(custom, function(truth[row], predictions[row], **select_columns(row)))
            for row in range(len(truth))
        ]
        return float(np.average(losses, weights=examples.weights))

    callback = PythonCallback(scorer, custom, 5, measure)
    scorer.set_fields(measure_in_python=callback)
    if not is_per_row or names:
        return callback
    compiled = _compile_measure(_FunctionKey(custom), is_classification, loss_spec.output_count)
    return compiled or callback


@functools.lru_cache(maxsize=32)
def _compile_measure(key: _FunctionKey, is_classification: bool, output_count: int) -> Any:
    """Compile a per-row cost. The context's constants are the outputs' means, then scales."""
    column_count, has_one_output = 1 if is_classification else output_count, output_count == 1

    def build_wrapper(function: Any) -> Any:
        @numba.njit(error_model="numpy")
        def compute_loss(truth: np.ndarray, row: int, predictions: np.ndarray) -> float:
            if has_one_output:
                if is_classification:
                    return function(int(truth[0, row]), predictions[0])
                return function(truth[0, row], predictions[0])
            if is_classification:
                return function(int(truth[0, row]), predictions)
            return function(truth[:column_count, row], predictions)

        def measure(context_address: int, address: int, first: int, last: int, limit: int) -> float:
            context = view_context(context_address)
            values = view_float32(address, (output_count, context.padded_rows))
            truth = view_float64(context.truth, (column_count + 1, context.rows))
            mean, scale = view_float64(context.constants, (2, output_count))
            predictions = view_float64(context.scratch, output_count)
            total = weight = 0.0
            try:
                for row in range(first, last):
                    for k in range(output_count):
                        predictions[k] = values[k, row] * scale[k] + mean[k]
                    total += compute_loss(truth, row, predictions) * truth[column_count, row]
                    weight += truth[column_count, row]
            except Exception:
                arguments = (context_address, address, first, last, limit)
                return call_address(context.measure_in_python, arguments)
            return total / weight

        return measure

    return _try_compiling(key.custom, build_wrapper, MEASURE_SIGNATURE)
