"""The errors and warnings users see. Each message is one line that names the cause."""

import importlib
from types import ModuleType


class McdistError(Exception):
    exit_code = 1


class InputError(McdistError, ValueError):
    """The table, an option or a custom function is invalid."""

    exit_code = 2


class RunExistsError(InputError):
    """The location of a new run already holds a run."""


class RunLockedError(InputError):
    """Another driver holds the lock of the run."""


class RunError(McdistError, RuntimeError):
    """The run failed (a full disk, a lost scheduler). Its last checkpoint is valid."""


class Interrupted(McdistError):
    """A signal stopped the run after a checkpoint, so it can be resumed."""

    exit_code = 75


class MissingExtra(InputError, ImportError):
    """An optional dependency is not installed."""


class DataWarning(UserWarning):
    """Part of a table was dropped or replaced, or lies outside the training data."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise MissingExtra with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"this needs mcdist's '{extra}' extra ({error}): "
            f'in the mcdist checkout, run pip install ".[{extra}]"'
        ) from error
