"""The setup of `minimize`, which applies a search to any function, as Corazza proposes."""

from typing import Any

import numpy as np

from mcdist.config import TrainConfig
from mcdist.errors import InputError
from mcdist.methods.box import Box
from mcdist.methods.method import Request
from mcdist.methods.options import ACTIVATION, BOUNDS, ENSEMBLE_SIZE, HIDDEN, MAX_WEIGHTS, START
from mcdist.methods.registry import METHODS
from mcdist.model.user_function import UserFunction
from mcdist.runs.bounds import require_start_in_bounds, resolve_pair_options
from mcdist.runs.functions import probe_functions
from mcdist.runs.method_selection import choose_method
from mcdist.runs.setup import FunctionSetup, FunctionSpec


def get_minimize_option_names() -> set[str]:
    methods = [method for method in METHODS.values() if method.minimizes_functions]
    options = {option for method in methods for option in method.options}
    names = {option.name for option in options - {HIDDEN, ACTIVATION, BOUNDS, ENSEMBLE_SIZE}}
    return names | {"method", "time", "seed"}


def build_function_setup(
    cost: Any, bounds: Any, names: Any, config: TrainConfig, stored: FunctionSetup | None = None
) -> FunctionSetup:
    """Validate the arguments of `minimize`. `stored` supplies defaults from an existing run."""
    names, low, high = _parse_bounds(bounds, names)
    supported = [name for name, method in METHODS.items() if method.minimizes_functions]
    name = config.method or (stored.method.name if stored else supported[0])
    if name not in supported:
        raise InputError(f"minimize takes the method {' or '.join(supported)}, not {name!r}")
    request = Request(config.owned_options, None, config.seed, config.time)
    method = choose_method(name, request).from_request(
        resolve_pair_options(request, names), Box(low, high), names
    )

    origin, unit = np.clip(0, low, high), np.ldexp(1.0, np.frexp(high / 2 - low / 2)[1])
    if stored and len(stored.origin) == len(names):
        origin, unit = stored.origin, stored.unit
    start = None
    if START in request:
        start = np.array(request[START], float)
        if start.shape != (len(names),):
            raise InputError(f"start must hold {len(names)} numbers")
        require_start_in_bounds(start, low, high, names)
        start = ((start - origin) / unit).astype(np.float32)
    box = Box.from_bounds((low - origin) / unit, (high - origin) / unit, names)
    function_spec = FunctionSpec(UserFunction.from_spec(cost), tuple(names))
    setup = FunctionSetup(method, box, function_spec, origin, unit, start)
    probe_functions(setup)
    return setup


def _parse_bounds(bounds: Any, names: Any) -> tuple[list[str], np.ndarray, np.ndarray]:
    if isinstance(bounds, dict):
        bounds, names = list(bounds.values()), list(bounds)
    try:
        pairs = np.array(bounds, float)
    except (TypeError, ValueError):
        pairs = np.zeros(0)
    if pairs.shape[1:] != (2,) or not 0 < len(pairs) <= MAX_WEIGHTS:
        raise InputError(
            f"bounds must hold a (low, high) pair for each of 1 to {MAX_WEIGHTS:,} values"
        )
    names = [f"x{index}" for index in range(len(pairs))] if names is None else list(map(str, names))
    if not len(names) == len(set(names)) == len(pairs):
        raise InputError(
            f"names must hold {len(pairs)} different names, one for each pair of bounds"
        )
    for name, (low, high) in zip(names, pairs, strict=True):
        if not -1e300 < low <= high < 1e300:
            raise InputError(
                f"the bounds of {name} must be finite, lower first, not ({low:g}, {high:g})"
            )
    return names, pairs[:, 0], pairs[:, 1]
