import os

import click
import pytest
from click.testing import CliRunner

from mcdist.cli.cluster_options import add_cluster_options
from mcdist.errors import InputError
from mcdist.runtime.cluster_config import ClusterConfig, count_allowed_cpus


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"workers": 0}, "--workers must be"),
        ({"workers": 1.5}, "--workers must be"),
        ({"scheduler": "a:1", "cluster": "slurm"}, "only one of"),
        ({"scheduler": "a:1", "workers": 2}, "starts itself"),
        ({"cluster": "yarn"}, "--cluster is one of"),
        ({"cluster": "pbs"}, "needs --workers"),
        ({"cluster": "srun", "workers": 2}, "set by the allocation"),
        ({"client": "a:1"}, "distributed.Client"),
        ({"queue": "long"}, "--queue goes with --cluster"),
        ({"tls_cert": __file__}, "goes with --scheduler"),
        ({"scheduler": "a:1", "tls_cert": "absent.pem"}, "cannot read --tls-cert"),
        ({"scheduler": "a:1", "tls_key": __file__}, "go with --tls-cert"),
        ({"dashboard": "yes"}, "PORT or HOST:PORT"),
    ],
)
def test_config_rejects_invalid_options(fields, message):
    with pytest.raises(InputError, match=message):
        ClusterConfig(**fields)


def test_only_single_local_worker_runs_in_process(monkeypatch):
    assert ClusterConfig(workers=1).is_in_process
    assert not ClusterConfig(workers=2).is_in_process
    assert not ClusterConfig(workers=1, cluster="slurm").is_in_process
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert ClusterConfig().is_in_process
    assert not ClusterConfig(scheduler="a:1").is_in_process


def test_cpu_count_is_minimum_of_limits(monkeypatch):
    monkeypatch.setattr("dask.system.cpu_count", lambda: 16)
    monkeypatch.setattr(os, "environ", {})
    assert count_allowed_cpus() == 16
    os.environ["NSLOTS"] = "64"
    assert count_allowed_cpus() == 16
    os.environ["SLURM_CPUS_PER_TASK"] = "6"
    assert count_allowed_cpus() == 6


def test_cli_options_become_cluster_config():
    @click.command()
    @click.option("--seed")
    @add_cluster_options
    def command(seed, cluster_config):
        return seed, cluster_config

    line = ["--seed", "1", "--cluster", "slurm", "--workers", "8", "--directive=--qos=long"]
    assert CliRunner().invoke(command, line, standalone_mode=False).return_value == (
        "1",
        ClusterConfig(cluster="slurm", workers=8, directive=("--qos=long",)),
    )


def test_config_paths_expand_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "me.pem").touch()
    files = {"tls_cert": "me.pem", "tls_key": "me.pem", "tls_ca_file": "me.pem", "scheduler": "s"}
    config = ClusterConfig(**{option: f"~/{name}" for option, name in files.items()})
    assert config == ClusterConfig(
        **{option: f"{tmp_path}/{name}" for option, name in files.items()}
    )
