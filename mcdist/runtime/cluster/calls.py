"""Calls of functions on the scheduler and on one worker."""

import asyncio
import pkgutil
from collections.abc import Awaitable, Callable
from typing import Any

from distributed import Client

from mcdist import __version__
from mcdist.errors import RunError

CALL_TIMEOUT_SECONDS = 60.0
_POLL_SECONDS = 0.25


async def run_on_worker(
    client: Client, address: str, function: Callable[..., Any], *args: Any
) -> Any:
    return (await client.run(function, *args, workers=[address]))[address]


async def run_on_scheduler(client: Client, function: Callable[..., Any], *args: Any) -> Any:
    """Raise RunError if the scheduler is lost, or does not answer in `CALL_TIMEOUT_SECONDS`."""
    if client.status != "running":
        raise make_lost_scheduler_error()
    call = asyncio.ensure_future(client.run_on_scheduler(function, *args))
    try:
        # Count polls, not wall time, so that a suspended driver does not time out.
        for _ in range(int(CALL_TIMEOUT_SECONDS / _POLL_SECONDS)):
            await asyncio.wait([call], timeout=_POLL_SECONDS)
            if call.done():
                return call.result()
            if client.status != "running":
                break
    except OSError as error:
        raise make_lost_scheduler_error() from error
    finally:
        call.cancel()
    raise make_lost_scheduler_error()


def make_lost_scheduler_error() -> RunError:
    return RunError("lost the Dask scheduler: resume the run once there is one again")


async def check_version(peer: str, call: Callable[..., Awaitable[Any]]) -> None:
    try:
        # A function of the standard library, which any Python can unpickle.
        version = await call(pkgutil.resolve_name, "mcdist:__version__")
    except (ImportError, AttributeError) as error:
        raise RunError(f"{peer} has no mcdist: install mcdist {__version__} there") from error
    if version != __version__:
        raise RunError(f"{peer} has mcdist {version}, but this driver has {__version__}")
