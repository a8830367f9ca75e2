"""Selection of the method: the one named, or the first in the registry that fits the request."""

from mcdist.config import describe_misplaced_option, get_owned_options
from mcdist.errors import InputError
from mcdist.methods.method import Method, Request
from mcdist.methods.registry import METHODS
from mcdist.model.costs import get_cost_definition


def choose_method(name: str | None, request: Request) -> type[Method]:
    if name is None:
        candidates = [method for method in METHODS.values() if method.is_default_candidate(request)]
        supported = (
            method for method in candidates if not _find_unsupported_reason(method, request)
        )
        method = next(supported, candidates[-1])
    else:
        method = METHODS[name]
    if reason := _find_unsupported_reason(method, request):
        raise InputError(reason)
    return method


def _find_unsupported_reason(method: type[Method], request: Request) -> str:
    cost = get_cost_definition(request.cost) if request.cost else None
    accepted = {option.name for option in (*method.options, *(cost.options if cost else ()))}
    for name, value in request.options.items():
        default = get_owned_options()[name].default
        if name not in accepted and not (isinstance(value, int) and value == default):
            return describe_misplaced_option(name)
    reason = method.get_unsupported_reason(request)
    return reason and f"--method {method.name} {reason}"
