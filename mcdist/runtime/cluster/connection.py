"""Connect a Dask client to a scheduler that mcdist starts, or to the user's."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from distributed import Client, Security

from mcdist.errors import InputError, RunError
from mcdist.runtime.cluster.dask_internals import reduce_send_interval
from mcdist.runtime.cluster.keys import build_security, generate_keys
from mcdist.runtime.cluster.launchers import Launcher
from mcdist.runtime.cluster.servers import make_scheduler
from mcdist.runtime.cluster_config import ClusterConfig

CONNECT_SECONDS = 30.0


@asynccontextmanager
async def connect_client(config: ClusterConfig, launcher: Launcher) -> AsyncIterator[Client]:
    """Yield a new client, so that closing it releases only this pool's tasks."""
    async with AsyncExitStack() as stack:
        if config.client is not None:
            address, security = config.client.scheduler.address, config.client.security
        elif config.scheduler is not None:
            address, security = (
                await _resolve_address(config.scheduler),
                _load_security(config),
            )
            if config.tls_cert and "://" not in address:
                address = f"tls://{address}"
            has_certificate = security.get_tls_config_for_role("client")["cert"]
            if address.startswith("tls://") and not has_certificate:
                raise InputError(
                    f"the scheduler {address} uses TLS: give --tls-cert or a connected client, "
                    "or set distributed.comm.tls in Dask's configuration"
                )
        else:
            keys = generate_keys()
            security = build_security(keys)
            scheduler = make_scheduler(launcher.host, 0, keys, config.dashboard)
            stack.push_async_callback(await_cleanup, scheduler.close)
            address = (await scheduler).address
            stack.push_async_callback(launcher.stop_workers)
            await launcher.start_workers(address, keys)
        try:
            client = Client(
                address,
                security=security,
                timeout=CONNECT_SECONDS,
                asynchronous=True,
                set_as_default=False,
                direct_to_workers=False,
                name="mcdist",
            )
            stack.push_async_callback(await_cleanup, client.close)
            await client
        except OSError as error:
            cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
            raise RunError(f"cannot connect to the scheduler at {address}{cause}") from error
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"cannot use the scheduler {address}: {error}") from error
        reduce_send_interval(client)
        yield client


async def await_cleanup(step: Callable[[], Awaitable[object]]) -> None:
    """Await `step()` with a timeout, so that an unresponsive peer cannot block shutdown."""
    with suppress(OSError):
        await asyncio.wait_for(step(), 2)


async def _resolve_address(scheduler: str) -> str:
    if "://" in scheduler or (":" in scheduler and not os.path.exists(scheduler)):
        return scheduler
    for _ in range(int(CONNECT_SECONDS * 10)):  # the scheduler may still be starting
        with suppress(OSError, ValueError, KeyError, TypeError):
            return json.loads(Path(scheduler).read_text())["address"]
        await asyncio.sleep(0.1)
    raise InputError(f"--scheduler {scheduler} is neither HOST:PORT nor a Dask scheduler file")


def _load_security(config: ClusterConfig) -> Security:
    if config.tls_cert is None:
        return Security()  # from Dask's configuration
    security = build_security(config.tls_cert, config.tls_key, config.tls_ca_file)
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"--tls-cert, --tls-key and --tls-ca-file must be matching PEM files: {error}"
        ) from error
    return security
