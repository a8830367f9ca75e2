"""The Compose file, with a network namespace in place of each container."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.deploy.support import SEARCH, assert_reference_weights, wait_for_exit, wait_for_search
from tests.runtime.support import ROOT, build_environment, start_process, wait_until

pytestmark = pytest.mark.service


def load_compose_config(*files, **variables):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH")
    options = [f"--file={file}" for file in ("docker-compose.yml", *files)]
    command = ["docker-compose", *options, "config", "--format=json"]
    return json.loads(
        subprocess.check_output(command, cwd=ROOT, env=build_environment(**variables))
    )


@pytest.fixture(scope="module")
def services():
    train = shlex.join(["example.csv", "--target=y", *SEARCH])
    return load_compose_config(TRAIN=train, RUN="test", RUNS="", DATA_FOLDER="")["services"]


def test_only_driver_gets_s3_credentials_and_route():
    shell = {"RUNS": "s3://bucket/runs", "RUN": "wine", "AWS_SECRET_ACCESS_KEY": "testing"}
    config = load_compose_config("deploy/compose.s3.yml", **shell)
    for name, service in config["services"].items():
        is_isolated = all(
            config["networks"][network].get("internal") for network in service["networks"]
        )
        secret = service["environment"].get("AWS_SECRET_ACCESS_KEY")
        assert (is_isolated, secret) == ((False, "testing") if name == "driver" else (True, None))
        assert "default" in service["networks"] and "MCDIST_CACHE_DIR" in service["environment"]
    driver = config["services"]["driver"]
    assert "s3://bucket/runs/wine" in set(driver["command"]) & set(driver["healthcheck"]["test"])


def test_services_are_isolated_health_checked_and_buildable(services):
    for service in services.values():
        assert "ports" not in service and "network_mode" not in service
        assert service["healthcheck"]["test"]
        context = Path(service["build"]["context"])
        dockerfile = (context / service["build"]["dockerfile"]).read_text()
        assert re.findall(r"(?m)^USER (\w+)", dockerfile) == ["mcdist"]
        for sources in re.findall(r"(?m)^COPY (.*) \S+$", dockerfile):
            for source in sources.split():
                assert (context / source).exists()
                assert f"!{source}\n" in (context / ".dockerignore").read_text()


def test_services_restart_with_docker_daemon(services):
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("tables", ROOT / "tables"),
        ("my data/a:b", ROOT / "my data/a:b"),
        ("../tables", ROOT.parent / "tables"),
        ("~/tables", Path.home() / "tables"),
        ("/srv/tables", Path("/srv/tables")),
    ],
)
def test_data_directory_is_mounted_read_only(value, expected):
    volumes = load_compose_config(DATA_FOLDER=value)["services"]["driver"]["volumes"]
    (mount,) = (volume for volume in volumes if volume["target"] == "/data")
    assert (mount["type"], Path(mount["source"]), mount["read_only"]) == ("bind", expected, True)


class Hosts:
    """Network namespaces joined by a private bridge, with no external link."""

    def __init__(self, names, directory, stack):
        self._directory, self._stack = directory, stack
        self._addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        for name in ("switch", *names):
            if subprocess.run(["ip", "netns", "add", self._get_namespace(name)]).returncode:
                pytest.skip("network namespaces are not allowed here")
            stack.callback(subprocess.run, ["ip", "netns", "delete", self._get_namespace(name)])
        self.run_ip("switch", "link add lan up type bridge")
        for name, address in self._addresses.items():
            peer = f"peer name eth0 netns {self._get_namespace(name)}"
            self.run_ip("switch", f"link add name to-{name} up master lan type veth {peer}")
            self.run_ip(
                name, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"
            )
        lines = [f"{address} {name}\n" for name, address in self._addresses.items()]
        (directory / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))

    def _get_namespace(self, name):
        return f"mcdist-{os.getpid()}-{name}"

    def run_ip(self, name, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self._get_namespace(name), *command.split()], check=True)

    def start_service(self, name, service, command=None):
        """Run the command of `service` on the host `name`, mapping volumes to directories."""
        directories = {}
        for volume in service["volumes"]:
            directories[volume["target"]] = self._directory / volume["source"]  # binds are absolute
            directories[volume["target"]].mkdir(exist_ok=True)

        def map_path(argument):
            return re.sub(r"^/\w+", lambda top: str(directories[top[0]]), argument)

        inside = ["ip", "netns", "exec", self._get_namespace(name), "unshare", "--uts", "sh", "-c"]
        enter = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"'
        args = [
            *inside,
            enter,
            name,
            self._directory / "hosts",
            *map(map_path, command or service["command"]),
        ]
        directory = directories.get(service.get("working_dir"))
        return self._stack.enter_context(start_process(*args, cwd=directory))

    def is_healthy(self, name, service):
        kind, *check = service["healthcheck"]["test"]
        return not self.start_service(
            name, service, check if kind == "CMD" else check[0].split()
        ).wait()


def test_services_finish_run_with_one_worker_disconnected(services, tmp_path):
    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs ip (iproute2) and unshare")
    scheduler, worker, driver = (services[name] for name in ("scheduler", "worker", "driver"))
    with ExitStack() as stack:
        hosts = Hosts(["scheduler", "worker1", "worker2", "driver"], tmp_path, stack)
        hosts.start_service("scheduler", scheduler)
        wait_until(lambda: hosts.is_healthy("scheduler", scheduler))
        assert (tmp_path / "keys" / "cluster.pem").stat().st_mode & 0o777 == 0o600
        assert not hosts.is_healthy("worker1", worker)
        for name in ("worker1", "worker2"):
            hosts.start_service(name, worker)
            wait_until(lambda name=name: hosts.is_healthy(name, worker))

        stopped = hosts.start_service("driver", driver)
        wait_for_search(stopped)
        stopped.terminate()  # docker compose down
        wait_for_exit(stopped, 75)
        assert hosts.is_healthy("driver", driver)

        resumed = hosts.start_service("driver", driver)
        wait_for_search(resumed)
        hosts.run_ip("switch", "link set to-worker2 nomaster")
        # An exit would make Docker restart the finished driver.
        assert any("idle until" in line for line in resumed.stderr)
        wait_until(lambda: psutil.Process(resumed.pid).name() == "sleep")
        assert hosts.is_healthy("driver", driver)
        resumed.terminate()
        wait_for_exit(resumed, -signal.SIGTERM)
    assert_reference_weights(tmp_path / "runs" / "test")
