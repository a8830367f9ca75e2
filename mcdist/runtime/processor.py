"""The warning about a processor on which the kernels are slow."""

import functools
import warnings
from collections.abc import Callable

from mcdist.kernel.numba_internals import describe_processor

NO_FMA_MESSAGE = (
    "This processor has no FMA (fused multiply-add) instructions, so training on it is about 90 "
    "times slower; the model is the same. In a virtual machine, expose the host's processor type."
)


def has_fma() -> bool:
    """Return whether the processor that Numba compiles for has FMA. Only x86 can lack it."""
    triple, _, features = describe_processor()
    return not triple.startswith("x86") or not {"+fma", "+fma4"}.isdisjoint(features.split(","))


def report_missing_fma(print_message: Callable[[str], None] | None) -> None:
    """Without FMA, call `print_message`, or if it is None warn once in each process."""
    if has_fma():
        return
    if print_message:
        print_message(NO_FMA_MESSAGE)
    else:
        _warn_once()


@functools.cache  # libraries reset the filters of `warnings`, and with them its own deduplication
def _warn_once() -> None:
    warnings.warn(NO_FMA_MESSAGE, RuntimeWarning, stacklevel=2)
