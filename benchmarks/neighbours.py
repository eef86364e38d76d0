"""Whether heavy work harms light work: `python -m benchmarks.neighbours [WORKLOAD…] [DATABASE…]`."""

import sys

from benchmarks.harness import NAMES, once

WORKLOADS = {
    "backlog": "a backlog of 100,000 in another queue",
    "flood": "a throttled flood of 100,000",
    "burst": "a burst of 40,000 jobs",
    "large_map": "a map of 100,000",
    "retry_storm": "5,000 runs that keep failing",
    "many_tasks": "300 tasks with backlogs",
}

if __name__ == "__main__":
    print("| beside | database | occurrences missed | the job, at worst | the tenant, at worst | heavy runs |")
    print("| --- " * 6 + "|")
    for workload in [name for name in WORKLOADS if name in sys.argv] or WORKLOADS:
        for database in [name for name in NAMES if name in sys.argv] or NAMES:
            cells = once("neighbours", workload, database).strip()
            print(f"| {WORKLOADS[workload]} | {NAMES[database]} | {cells} |", flush=True)
