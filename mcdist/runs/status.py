"""Reading a run's last checkpoint, without loading any kernel."""

import os

from mcdist.runs.migrations import migrate_checkpoint
from mcdist.runtime import store
from mcdist.runtime.record import Record
from mcdist.summary import SummaryJson

Location = str | os.PathLike[str]


def status(run: Location) -> SummaryJson:
    """Return the summary of the last checkpoint at `run`, which may still be running."""
    location = os.fspath(run)
    return read_last_checkpoint(location).attrs["summary"] | {"run": location}


def read_last_checkpoint(location: str) -> Record:
    """Return the last checkpoint, marked "interrupted" if it is "running" without a driver."""
    was_locked = store.is_locked(location)  # first, since the run may end during the read
    checkpoint = migrate_checkpoint(store.read_checkpoint(location))
    is_running = checkpoint.attrs["summary"]["status"] == "running"
    if is_running and not (was_locked or store.is_locked(location)):
        checkpoint.attrs["summary"] |= {"status": "interrupted", "reason": "its driver was killed"}
    return checkpoint
