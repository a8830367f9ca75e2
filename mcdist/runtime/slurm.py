"""A run as one Slurm job, which requeues itself until the run finishes."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass

from mcdist.errors import InputError, Interrupted
from mcdist.runtime.cluster_config import JobOptions

_WARNING_SECONDS = 120

# The shell does not exec the driver, because it must requeue the job after the driver exits.
_BODY = """\
cd -- {directory} || exit 1

# USR1 is Slurm's warning before the time limit. TERM is scancel, which must end the job for good.
driver= ending=
trap 'ending=${{ending:-USR1}}; [ -z "$driver" ] || kill -USR1 "$driver"' USR1
trap 'ending=TERM; [ -z "$driver" ] || kill -TERM "$driver"' TERM
{prologue}
status={interrupted}
if [ -z "$ending" ]; then
  {command} &
  driver=$!
  # A trapped signal ends `wait` early, while the driver is still writing its checkpoint.
  while kill -0 "$driver" 2>/dev/null; do wait "$driver"; done
  wait "$driver"
  status=$?
  driver=
fi

# Above 128, the signal came before the driver could catch it.
if [ "$ending" = USR1 ] && {{ [ $status = {interrupted} ] || [ $status -gt 128 ]; }}; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


@dataclass(frozen=True, kw_only=True)
class BatchJob(JobOptions):
    """The fields are `mcdist submit`'s options."""

    nodes: int = 1
    job_cpus: int = 1
    interface: str | None = None

    def __post_init__(self) -> None:
        if self.job_cpus < 1:
            raise InputError(f"--job-cpus must be 1 or more, not {self.job_cpus}")

    def render_script(self, train: list[str], directory: str) -> str:
        """Return the job script that runs the command `train` in `directory`.

        `train` starts or continues the run, and has no cluster options.
        """
        cluster_options = ["--cluster=srun"] if self.nodes > 1 else []
        if cluster_options and self.interface:
            cluster_options.append(f"--interface={self.interface}")
        end = train.index("--") if "--" in train else len(train)
        body = _BODY.format(
            directory=shlex.quote(directory),
            prologue="".join(f"{line}\n" for line in self.prologue),
            command=shlex.join([*train[:end], *cluster_options, *train[end:]]),
            interrupted=Interrupted.exit_code,
        )
        return "\n".join(
            [
                "#!/bin/bash",
                *(f"#SBATCH {line}" for line in self._build_directives(directory)),
                "",
                body,
            ]
        )

    def _build_directives(self, directory: str) -> list[str]:
        values = {
            "job-name": "mcdist",
            "nodes": self.nodes,
            "ntasks-per-node": 1,
            "cpus-per-task": self.job_cpus,
            "mem": self.job_memory,
            "time": self.walltime,
            "partition": self.queue,
            "account": self.account,
            "output": _build_log_pattern(directory),
            "open-mode": "append",
            "signal": f"B:USR1@{self._get_warning_seconds()}",
        }
        defaults = {k: f"--{k}={_quote_value(str(v))}" for k, v in values.items() if v is not None}
        defaults["requeue"] = "--requeue"
        if self.nodes > 1:
            defaults["no-kill"] = "--no-kill"
        dropped = {name.lstrip("-").partition("=")[0] for name in self.drop_directive}
        directives = [defaults[name] for name in defaults if name not in dropped] + list(
            self.directive
        )
        for directive in directives:
            if not directive.isprintable():  # a line break would begin a shell command
                raise InputError(f"a Slurm directive must be one line of text, not {directive!r}")
        return directives

    def _get_warning_seconds(self) -> int:
        """Return the warning's lead time, which is shorter in a short job so that it can start."""
        limit = parse_walltime(self.walltime) if self.walltime else 0
        return min(_WARNING_SECONDS, max(10, limit // 6)) if limit else _WARNING_SECONDS


def parse_walltime(walltime: str) -> int:
    """Return `walltime` in seconds. Slurm's formats are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", walltime)
    if not match:
        raise InputError(f"--walltime is minutes, H:M:S or D-H:M:S, not {walltime!r}")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(p * unit for p, unit in zip(parts, units, strict=False))


def _build_log_pattern(directory: str) -> str:
    """Escape `directory`: Slurm expands the full log path, and fails silently if it is missing."""
    if "\\" in directory:  # a backslash disables all % expansion
        return directory.replace("\\", "\\\\") + "/mcdist.out"
    return (directory.replace("%", "%%") + "/" if "%" in directory else "") + "mcdist-%j.out"


def _quote_value(value: str) -> str:
    """Quote `value` for sbatch, which splits a directive at spaces and ends it at #."""
    if re.fullmatch(r"[\w@%+=:,./-]+", value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def submit_script(script: str) -> str:
    """Submit `script` with sbatch, and return the job id."""
    try:
        sbatch = subprocess.run(
            ["sbatch", "--parsable"], input=os.fsencode(script), capture_output=True
        )
    except FileNotFoundError as error:
        raise InputError("sbatch is not on PATH: --dry-run prints the job's script") from error
    if sbatch.returncode:
        raise InputError(f"Slurm refused the job: {' '.join(os.fsdecode(sbatch.stderr).split())}")
    return sbatch.stdout.decode().strip().partition(";")[0]
