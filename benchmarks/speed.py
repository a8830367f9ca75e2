"""Times everything a user can call: `python benchmarks/speed.py [SECTION ...]`. Linux only."""

import sys

import harness


def load_sections():
    """Import late, because evosax starts XLA's threads, which must be bound to one core."""
    import overheads
    import throughput
    import zoom

    return {
        "cases": throughput.measure_fixed_cases,
        "random": throughput.measure_random_cases,
        "peak": throughput.measure_peak,
        "rows": throughput.measure_rows,
        "workers": overheads.measure_workers,
        "memory": overheads.measure_memory,
        "waiting": overheads.measure_latencies,
        "custom": overheads.measure_custom_costs,
        "classes": overheads.measure_many_classes,
        "file": overheads.measure_large_file,
        "fits": zoom.measure_hard_fits,
        "optimisers": zoom.compare_optimisers,
    }


if __name__ == "__main__":
    harness.use_one_core()
    sections = load_sections()
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"no section {unknown.pop()}; there are: {', '.join(sections)}")
    print(harness.describe_hardware())
    for name in sys.argv[1:] or sections:
        sections[name]()
