import shlex
import subprocess

import pytest
from click.testing import CliRunner

from mcdist.cli.submit import submit
from mcdist.cli.train import train
from mcdist.errors import InputError
from mcdist.runtime.slurm import BatchJob
from tests.deploy.support import TABLE
from tests.runtime.support import ROOT

TEMPLATES = ROOT / "deploy" / "templates"


def run_submit(*args):
    return CliRunner().invoke(submit, list(map(str, args)), catch_exceptions=False).stdout


def extract_train_args(script):
    (line,) = [line for line in script.splitlines() if "--continue" in line and line[0] != "#"]
    args = shlex.split(line.removesuffix("&"))
    return args[args.index("train") + 1 :]


def parse_train_args(args):
    return train.make_context("train", args).params


def test_dry_run_prints_job_with_same_options(tmp_path):
    args = [
        str(TABLE),
        "--target",
        "y",
        "--ignore",
        "a",
        "--missing",
        "-9",
        "--missing",
        "--nodes",
    ]
    args += ["--no-scale", "--header", "--bounds", "-1,2", "--seed", "3", "--run", f"{tmp_path}/r"]
    script = run_submit(*args, "--nodes=3", "--workers=11", "--dry-run")
    assert parse_train_args(extract_train_args(script)) == parse_train_args(
        [*args, "--continue", "--cluster=srun"]
    )
    assert "#SBATCH --cpus-per-task=4\n" in script
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--target=absent"], "absent"),
        (["--target=y", "--job-cpus=0"], "--job-cpus"),
        (["--target=y", "--job-cpus=2", "--workers=2"], "not both"),
        (["--target=y", f"--run={TABLE}/run"], "not a writable directory"),
        (["--target=y", f"--run={TABLE.parent}"], "not empty"),
        (["--target=y"], "sbatch is not on PATH"),
    ],
)
def test_submit_rejects_invalid_options_before_queueing(args, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=message):
        run_submit(TABLE, "--run", tmp_path / "run", *args)


@pytest.mark.parametrize("template", sorted(TEMPLATES.iterdir()), ids=lambda path: path.name)
def test_templates_are_valid_commands(template):
    assert parse_train_args(extract_train_args(template.read_text()))["continues"]
    if template.suffix == ".sh":
        subprocess.run(["bash", "-n", template], check=True)


def test_slurm_template_matches_submit_output():
    template = (TEMPLATES / "slurm.sh").read_text()
    job = BatchJob(
        nodes=2,
        job_cpus=16,
        job_memory="16G",
        walltime="04:00:00",
        prologue=("source .venv/bin/activate",),
    )
    assert template == job.render_script(
        ["mcdist", "train", *extract_train_args(template)[:-1]], "."
    )
