"""Query a batch system for the states of the user's jobs."""

import getpass
import re
import subprocess
from dataclasses import dataclass
from typing import Literal

JobState = Literal["live", "held", "failed"]


@dataclass(frozen=True)
class _QueueQuery:
    command: str  # prints one line per job of the user, starting with its id
    failed: str  # regex for a job that stays in the queue but will never run
    held: str | None = None  # regex for a job that an operator may release
    empty: str | None = None  # regex for the error printed on an empty queue


_QUERIES = {
    "slurm": _QueueQuery(
        "squeue --noheader --all --format=%i,%r --user", "(?i)requeue", held="JobHeld"
    ),
    "pbs": _QueueQuery("qstat -u", r"\s[CF]\s+\S+$", held=r"\sH\s+\S+$"),
    "sge": _QueueQuery("qstat -u", r"^(\S+\s+){4}E", held=r"^(\S+\s+){4}hR?qw"),
    "lsf": _QueueQuery(
        "bjobs -u",
        r"^(\S+\s+){2}(EXIT|DONE|ZOMBI)",
        held=r"^(\S+\s+){2}PSUSP",
        empty="No (unfinished )?job found",
    ),
    # HTCondor holds a job that it cannot start, or that exceeded its requested resources.
    "htcondor": _QueueQuery("condor_q -nobatch", r"^(\S+\s+){5}[HXC]\s"),
}


def query_job_states(cluster: str) -> dict[str, JobState] | None:
    """Return the states by job number, or None if the batch system does not respond."""
    query = _QUERIES[cluster]
    command = [*query.command.split(), getpass.getuser()]
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return None
    if process.returncode:
        is_empty = query.empty and re.search(query.empty, process.stdout + process.stderr)
        return {} if is_empty else None
    states: dict[str, JobState] = {}
    for line in map(str.strip, process.stdout.splitlines()):
        if number := re.match(r"\d+", line):
            if re.search(query.failed, line):
                states[number[0]] = "failed"
            else:
                is_held = query.held and re.search(query.held, line)
                states[number[0]] = "held" if is_held else "live"
    return states
