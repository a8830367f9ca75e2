"""A health check that needs no HTTP: exit 0 if the scheduler answers over TLS.

python -m mcdist.runtime.cluster.health tls://HOST:PORT --keys FILE [--worker]
"""

import argparse
import asyncio
import os
import socket
from typing import Any

from distributed import rpc

from mcdist.runtime.cluster.keys import build_security


async def fetch_identity(scheduler: str, keys: str) -> dict[str, Any]:
    credentials = build_security(keys).get_connection_args("client")
    async with asyncio.timeout(5), rpc(scheduler, connection_args=credentials) as server:
        return await server.identity(n_workers=-1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Check a scheduler, and list its workers.")
    parser.add_argument("scheduler", help="tls://HOST:PORT")
    parser.add_argument(
        "--keys", type=os.path.expanduser, required=True, help="the cluster's key file"
    )
    parser.add_argument("--worker", action="store_true", help="require a worker on this host")
    options = parser.parse_args()
    try:
        workers = asyncio.run(fetch_identity(options.scheduler, options.keys))["workers"]
    except OSError as error:
        parser.exit(1, f"no answer from {options.scheduler}: {error!r}\n")
    for address, worker in workers.items():
        print(worker["name"], address)
    host_marker = f"/{socket.gethostname()}/"
    if options.worker and not any(
        host_marker in str(worker["name"]) for worker in workers.values()
    ):
        parser.exit(1, "no worker of this host has joined\n")


if __name__ == "__main__":
    main()
