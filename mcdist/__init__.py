"""Train small neural networks without gradients, by Monte Carlo search of their weights."""

import importlib
from typing import Any

from mcdist.errors import DataWarning, InputError, Interrupted, McdistError, RunError
from mcdist.kernel import installation  # noqa: F401  (records the state of the files at import)

__version__ = "0.3.0"
__all__ = ["DataWarning", "InputError", "Interrupted", "McdistError", "RunError"]

_MODULE_BY_NAME = {
    **dict.fromkeys(
        ("train", "resume", "minimize", "build_network_setup", "load", "Run", "Minimum"),
        "mcdist.api",
    ),
    "status": "mcdist.runs.status",
    "TrainConfig": "mcdist.config",
    "per_row": "mcdist.model.user_function",
    "MonteCarloClassifier": "mcdist.estimators",
    "MonteCarloRegressor": "mcdist.estimators",
    "export_model": "mcdist.export.formats",
    "write_report": "mcdist.report.page",
}


def __getattr__(name: str) -> Any:
    """Public names are imported on first use, so that the command line starts at once."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULE_BY_NAME])
