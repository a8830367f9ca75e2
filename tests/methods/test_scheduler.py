from dataclasses import replace

from mcdist.methods import spans
from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.scheduler import Assignment, ChainScheduler

SCHEDULER = ChainScheduler(range(9), ((0, 1),), {1: 0.9, 2: 0.5, 3: 0.1}, [Assignment(2)])


def list_indices(scheduler, slots, **options):
    assignments = scheduler.assign_chains(SchedulingLimits(slots, 1, 0), **options)
    return [assignment.index for assignment in assignments]


def test_scheduler_fills_free_slots_with_paused_chains_first():
    assert list_indices(SCHEDULER, 4) == [1, 3, 4]
    assert list_indices(SCHEDULER, 1) == []
    assert list_indices(SCHEDULER, 4, queue_length=2) == [1, 3, 4, 5, 6]


def test_balancing_puts_least_advanced_chains_first():
    assert list_indices(SCHEDULER, 99, balances=True) == [4, 5, 6, 7, 8, 3, 1]


def test_combined_tasks_skip_busy_spans_of_unbounded_chains():
    scheduler = replace(SCHEDULER, chains=range(2**44), busy=[Assignment(2, range(5, 7))])
    limits = SchedulingLimits(4, 1, 0)
    assert scheduler.assign_chains(limits, chains_per_task=3, combines=True) == [
        Assignment(1, range(4, 5)),
        Assignment(3, range(7, 10)),
        Assignment(None, range(10, 13)),
    ]


def test_tree_nodes_start_after_their_parents():
    parents = {node: [(node - 1) // 2] for node in range(1, 7)}
    scheduler, rounds = ChainScheduler(range(7), (), {}, [], parents), []
    while indices := list_indices(scheduler, 8):
        rounds.append(indices)
        finished = [*scheduler.finished, *((index, index + 1) for index in indices)]
        scheduler = replace(scheduler, finished=spans.merge_spans(finished))
    assert rounds == [[0], [1, 2], [3, 4, 5, 6]]
