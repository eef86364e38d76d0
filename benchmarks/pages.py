"""How long each page takes on a large store: `python -m benchmarks.pages [sqlite] [postgres]`.

The store has 100,000 jobs, each with a planned run and an audit entry, and a million finished runs over a week.
Requests go through the whole application in this process. It exits with 1 if a page's median is over 200 ms.
"""

import logging
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

from starlette.testclient import TestClient

from tests.services import engine_for, fresh_database
from tocsin import Limits, Scheduler
from tocsin._util.times import to_micros
from tocsin.scheduler.queries import Queries
from tocsin.testing import ManualClock
from tocsin.web import create_app

JOBS, RUNS, TASKS = 100_000, 1_000_000, 20
REPEATS = 5
TARGET_MS = 200
HOUR = 3_600_000_000
BUSY = "job-100000"  # has a tenth of all runs
LOGGED = 600_000  # has a log of 16 MB, in colour
STEPPED = 700_000  # has 10,000 steps
PAGES = [
    "/",
    "/?window=7d",
    "/jobs",
    "/jobs?after=job-190000",
    "/jobs?state=paused",
    "/jobs?state=retired",
    "/jobs?state=failing",
    "/jobs?state=overdue",
    "/jobs?group=group-7",
    "/jobs?search=job",
    "/jobs?search=nothing",
    "/jobs?search=group-7&state=active",
    "/jobs?search=job&group=group-7",
    "/jobs?search=été",
    "/jobs?search=job-1500",
    "/jobs?search=task-3&state=active",
    "/jobs?search=group-1",
    "/jobs?state=active",
    "/groups",
    "/groups?search=job",
    f"/job?name={BUSY}",
    "/runs",
    "/runs?before=500000",
    "/runs?state=failed",
    "/runs?state=pending",
    "/runs?state=running",
    "/runs?state=awaiting_input",
    "/runs?task=task-3",
    "/runs?task=task-3&state=cancelled",
    "/runs?job=job-100003&task=task-3&state=succeeded",
    f"/runs?job={BUSY}&state=cancelled",
    "/runs?search=job",
    "/runs?search=nothing",
    "/runs?search=nothing&before=500000",
    "/runs?search=nothing&state=pending",
    "/runs?search=job-1500",
    "/runs?search=été",
    "/runs?search=declined&state=failed",
    "/runs?search=nothing&task=task-3",
    "/runs?since=3d&until=2d",
    "/runs?key=order-5000",
    "/runs?tag=customer:7",
    "/runs?tag=customer:7&search=nothing",
    "/runs?queue=mail",
    "/runs?queue=default",
    "/runs?host=worker-1",
    "/runs?host=nowhere",
    "/runs?host=nowhere&state=succeeded",
    "/runs/500000",
    f"/runs/{LOGGED}",
    f"/runs/{STEPPED}",
    "/queues",
    "/pause?kind=queue&name=default",
    "/tasks",
    "/task?name=task-3",
    "/approvals",
    "/instances",
    "/audit",
    f"/audit?job={BUSY}",
    "/audit?search=job",
    "/audit?search=nothing",
    "/api/v1/jobs",
    "/api/v1/runs",
    "/api/v1/runs?search=job",
    "/api/v1/runs?search=nothing",
    "/api/v1/runs?search=job-1500",
    "/api/v1/runs?search=declined&state=failed",
    "/api/v1/runs?search=été",
    "/api/v1/runs?key=order-5000",
    "/api/v1/runs?host=worker-1",
    "/api/v1/runs?host=nowhere",
    "/api/v1/runs?host=nowhere&since=1d",
    "/api/v1/runs?since=3d&until=2d",
    "/api/v1/status",
    "/metrics",
    "/healthz",
]
# Each counts the runs, and asks for confirmation.
QUESTIONS = [
    "/matching-runs/retry?state=failed",
    "/matching-runs/retry?search=bank",
    "/matching-runs/retry?task=task-3&since=12h",
    "/matching-runs/cancel?state=pending",
]
CALLERS_PAGES = ["/api/v1/jobs", "/api/v1/runs"]


def _insert(table: str, count: int, **columns: object) -> str:
    """One row for each `i` below `count`; the values are SQL."""
    columns["namespace"] = "'default'"
    return (
        f"WITH RECURSIVE n(i) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1}) "
        f"INSERT INTO tocsin_{table} ({', '.join(columns)}) SELECT {', '.join(map(str, columns.values()))} FROM n"
    )


def _statements(now: int) -> list[str]:
    def job(number: str) -> str:
        return f"'job-' || ({JOBS} + {number})"

    def task(number: str) -> str:
        return f"'task-' || ({number} % {TASKS})"

    began, args = now - 168 * HOUR, """'{"customer":12345}'"""
    shuffled = f"(i * 7919 % {JOBS})"  # real jobs are not stored in the order of their names
    due = f"{now} + (i - 50) * {24 * HOUR // JOBS}"
    past = f"{began} + i * {168 * HOUR // RUNS}"
    owner = f"(CASE WHEN i % 10 = 0 THEN 0 ELSE i % {JOBS} END)"
    run = {"kind": "'scheduled'", "niceness": 0, "args": args, "notes_json": """'{"tz":"Europe/Paris"}'"""}
    jobs = _insert(
        "jobs",
        JOBS,
        name=job(shuffled),
        task=task(shuffled),
        tz="'Europe/Paris'",
        schedule="""'{"cron":"' || (i % 60) || ' ' || (i % 24) || ' * * *"}'""",
        args=args,
        policy="'{}'",
        state="CASE i % 100 WHEN 1 THEN 'paused' WHEN 2 THEN 'pending_approval' WHEN 3 THEN 'done' ELSE 'active' END",
        group_name="CASE WHEN i % 2 = 0 THEN 'group-' || (i % 50 / 2) END",
        principal="CASE WHEN i % 4 = 2 THEN 'user-' || (i / 20) END",
        failures_in_a_row="CASE WHEN i % 97 = 0 THEN 1 + i % 5 ELSE 0 END",
        trouble="CASE WHEN i % 89 = 0 THEN 1 + i % 7 END",
        late_at=f"CASE WHEN i % 10 = 0 THEN {due} + {HOUR} END",
        stats="""'{"runs":9,"total_duration":9000000,"last_duration":1000000,"max_duration":2000000}'""",
        **dict.fromkeys(["origin", "since", "cursor_at"], began),
        **dict.fromkeys(["next_run_at", "owed_since", "review_at"], due),
        **dict.fromkeys(["is_local", "omitted", "has_line"], 0),
    )
    planned = _insert(
        "queue",
        JOBS,
        id=f"{RUNS + 1} + i",
        job=job(shuffled),
        task=task(shuffled),
        state="'timed'",
        **dict.fromkeys(["queue_at", "due_at", "scheduled_for", "listed_at"], due),
        **dict.fromkeys(["attempt", "cancelling"], 0),
        **run,
    )
    finished = _insert(
        "history",
        RUNS,
        id="i + 1",
        job=job(owner),
        task=task(owner),
        state="CASE i % 53 WHEN 1 THEN 'failed' WHEN 2 THEN 'skipped' ELSE 'succeeded' END",
        started_at=f"{past} + 3000",
        finished_at=f"{past} + 3000 + i % 500 * 1000",
        host="'worker-1:4242'",
        reason="CASE i % 53 WHEN 1 THEN 'ConnectionError: the bank did not answer' WHEN 2 THEN 'missed' END",
        dedupe_key="CASE WHEN i % 100 = 0 THEN 'order-' || i END",
        queue="CASE WHEN i % 20 = 1 THEN 'mail' ELSE 'default' END",
        steps=f"CASE WHEN i + 1 = {STEPPED} THEN 10000 END",
        attempt=1,
        missed=0,
        **dict.fromkeys(["due_at", "scheduled_for", "listed_at"], past),
        **run,
    )
    tags = _insert(
        "tags",
        RUNS // 10,
        run_id="10 * i + 1",
        tag="'customer:' || (i % 10)",
        listed_at=past.replace("i *", "10 * i *"),
    )
    piece = "".join(f"\x1b[32mok\x1b[0m copied file {line:06} to the archive\n" for line in range(350))
    span = {"start_byte": f"i * {len(piece)}", "end_byte": f"(i + 1) * {len(piece)}"}
    log = _insert("logs", 1000, run_id=LOGGED, attempt=1, is_private=0, content=f"'{piece}'", **span)
    ended = {"kind": "'step'", "name": "'copy'", "state": "'succeeded'", "started_at": now, "finished_at": now}
    steps = _insert("steps", 10_000, run_id=STEPPED, position="i + 1", number="i + 1", attempts=1, result=args, **ended)
    return [
        jobs,
        planned,
        finished,
        tags,
        log,
        steps,
        _insert("audit", JOBS, at=began, action="'add'", job=job(shuffled)),
    ]


def scheduler(url: str) -> Scheduler:
    app = Scheduler(url, clock=ManualClock("2027-01-04T12:00:00Z"))
    app.pool("bank", concurrency=5)
    for number in range(TASKS):
        app.task(lambda customer: None, name=f"task-{number}", pool="bank" if number == 5 else None)
    return app


def fill(url: str) -> None:
    app = scheduler(url)
    app.tasks()  # makes the tables
    with engine_for(url, isolation_level="AUTOCOMMIT").connect() as conn:
        if conn.dialect.name == "sqlite":
            conn.exec_driver_sql("PRAGMA cache_size = -500000")
        for statement in _statements(to_micros(app._backend.clock.now())):
            conn.connection.cursor().execute(statement)
        if conn.dialect.name == "postgresql":
            conn.exec_driver_sql("VACUUM ANALYZE")  # as autovacuum would; nothing analyses a SQLite file


def _median_ms(call: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def measure(url: str) -> dict[str, float]:
    app = scheduler(url)
    times = {"health()": _median_ms(app.health), "status --job": _median_ms(partial(Queries(app).job_health, BUSY))}
    caller = app.caller("user-7", limits=Limits(tasks=["task-3"]))
    for who, pages, label in (("operator", PAGES, ""), (caller, CALLERS_PAGES, " (a caller)")):
        with TestClient(create_app(app, auth=lambda request, who=who: who)) as client:
            for page in pages:
                times[page + label] = _median_ms(partial(_get, client, page))
    with TestClient(
        create_app(app, auth=lambda request: "operator"), headers={"Sec-Fetch-Site": "same-origin"}
    ) as client:
        for form in QUESTIONS:
            times[form] = _median_ms(lambda form=form: client.post(form).raise_for_status())
    app._backend.clock.advance("23h")
    return times | {"health(), with nearly every job overdue": _median_ms(app.health)}


def _get(client: TestClient, page: str) -> None:
    client.get(page).raise_for_status()


def main(kinds: list[str]) -> int:
    logging.disable(logging.INFO)
    results = {}
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder, fresh_database(kind, folder) as url:
            print(f"filling {kind} with {JOBS:,} jobs and {RUNS:,} runs", file=sys.stderr)
            fill(url)
            results[kind] = measure(url)
    print(f"{'median, ms':<52}" + "".join(f"{kind:>10}" for kind in kinds))
    for page in results[kinds[0]]:
        print(f"{page:<52}" + "".join(f"{results[kind][page]:>10.0f}" for kind in kinds))
    return int(any(ms > TARGET_MS for times in results.values() for ms in times.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["sqlite", "postgres"]))
