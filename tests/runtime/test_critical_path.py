from mcdist.methods.scheduler import Assignment
from mcdist.runtime.critical_path import CriticalPath, TaskTiming


def test_critical_path_follows_chains_and_barriers():
    path, lengths = CriticalPath(), []
    for timing in (
        TaskTiming(3, Assignment(started=range(2))),
        TaskTiming(4, Assignment(started=range(2, 3))),
        TaskTiming(2, Assignment(1, range(3, 5))),
        TaskTiming(2, Assignment(4)),
        TaskTiming(1, Assignment(2)),
        TaskTiming(1, is_barrier=True),
        TaskTiming(5),
        TaskTiming(6),
        TaskTiming(7, Assignment(2)),
    ):
        path.add_task(timing)
        lengths.append(path.seconds)
    assert lengths == [3, 4, 5, 7, 7, 8, 13, 14, 15]
