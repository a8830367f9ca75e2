"""Run a standalone scheduler, which outlives its workers and drivers.

    python -m mcdist.runtime.cluster.scheduler --host HOST --keys FILE

The key file is created if it does not exist. Whoever can read it can run code on the cluster.
"""

import argparse
import asyncio
import signal
from pathlib import Path

from mcdist.runtime.cluster.keys import generate_keys, write_keys
from mcdist.runtime.cluster.servers import configure_dask, make_scheduler


async def run_scheduler(host: str, port: int, keys: Path, dashboard: str | None) -> None:
    keys = keys.expanduser()
    if not keys.exists():
        write_keys(keys, generate_keys())
    stop = asyncio.Event()
    for signum in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signum, stop.set)
    with configure_dask():
        async with make_scheduler(host, port, str(keys), dashboard) as scheduler:
            print(scheduler.address, flush=True)
            await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a Dask scheduler with mutual TLS.")
    parser.add_argument("--host", default="127.0.0.1", help="the name or address to listen on")
    parser.add_argument("--port", type=int, default=8786)
    parser.add_argument("--keys", type=Path, required=True, help="the cluster's key file")
    parser.add_argument("--dashboard", metavar="[HOST:]PORT", help="serve it, with no password")
    try:
        asyncio.run(run_scheduler(**vars(parser.parse_args())))
    except (OSError, RuntimeError) as error:
        parser.exit(1, f"mcdist scheduler: {error.__cause__ or error}\n")


if __name__ == "__main__":
    main()
