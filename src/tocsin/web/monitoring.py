"""`/healthz` and `/metrics`.

Every metric is a gauge read from the store, so that all web processes give the same answer. A counter made from the
history would fall whenever it is pruned, so finished runs are counted over a recent window.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from tocsin.errors import TocsinError
from tocsin.model.findings import PROBLEMS, WARNINGS
from tocsin.model.queues import OTHERS
from tocsin.model.records import JOB_STATES, Health
from tocsin.model.rows import DEFAULT_QUEUE, FINISHED, MINUTE, SECOND
from tocsin.ops.overview import Figures, JobMetrics, TaskTotals, Timing
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.parameters import App
from tocsin.web.problems import Json

WINDOW = 5 * MINUTE
LABELLED_TASKS = 100
LABELLED_QUEUES = 100
LABELLED_JOBS = 1000
OTHER = "(other)"

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
def healthz(app: App) -> Response:
    """Open to all, so it names no host, job or error."""
    try:
        Queries(app).instances()
    except TocsinError:
        return Json({"ok": False, "problem": "the store cannot be reached"}, 503)
    if Queries(app).local_problems():
        return Json({"ok": False, "problem": "this process's instance is in trouble; its log says why"}, 503)
    return Json({"ok": True})


@router.get("/metrics")
def metrics(app: App) -> Response:
    return Response(generate_latest(_Collector(app)), media_type="text/plain; version=0.0.4")


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tocsin_{name}", meaning, value)


def _labelled(name: str, meaning: str, labels: list[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"tocsin_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class _Collector:
    def __init__(self, app: Scheduler) -> None:
        self._queries = Queries(app)

    def collect(self) -> Iterable[Metric]:
        figures = self._queries.figures()
        live = [instance for instance in figures.health.instances if instance.live]
        waited = (figures.now - (figures.backlog_since or figures.now)) / SECOND
        yield _gauge("healthy", "1 when `tocsin status` has no problem to report.", figures.health.ok)
        yield _gauge("instances", "Live instances.", len(live))
        yield _gauge("slots", "Slots of the live instances that work.", sum(one.slots for one in live if one.work))
        by_state: dict[tuple[str, ...], int] = {(state,): figures.jobs.get(state, 0) for state in JOB_STATES}
        yield _labelled("jobs", "Jobs by state.", ["state"], by_state)
        yield _gauge("jobs_overdue", "Jobs with a run not started five minutes after it was due.", figures.overdue)
        yield _gauge("jobs_failing", "Jobs with a failed run and no success since.", figures.failing)
        yield _gauge("runs_running", "Runs under way.", figures.running)
        yield _gauge("runs_awaiting_input", "Runs that wait for a person.", figures.awaiting_input)
        yield _gauge("backlog_runs", "Runs that are due and wait for a worker or a limit.", figures.backlog)
        yield _gauge("backlog_age_seconds", "How long the oldest of the backlog has been due.", waited)
        yield from _findings(figures.health)
        yield from _queues(figures)
        yield from _jobs(self._queries.job_metrics(LABELLED_JOBS))
        yield from _recent(*self._queries.task_totals(figures.now - WINDOW))


def _findings(health: Health) -> Iterator[Metric]:
    for name, codes, found in (("problems", PROBLEMS, health.problems), ("warnings", WARNINGS, health.warnings)):
        counts: dict[tuple[str, ...], int] = {(code,): 0 for code in codes}
        counts |= Counter((finding.code,) for finding in found)
        yield _labelled(name, f"The {name} that `tocsin status` lists.", ["code"], counts)


def _queues(figures: Figures) -> Iterator[Metric]:
    served = {name for one in figures.health.instances if one.live for name in one.queues or ()} - {OTHERS}
    busy = {*figures.running_by_queue, *(each.queue for each in figures.waiting)}
    labelled = [*dict.fromkeys([DEFAULT_QUEUE, *sorted(served), *sorted(busy)])][:LABELLED_QUEUES]
    labels: dict[str, tuple[str, ...]] = defaultdict(lambda: (OTHER,), {name: (name,) for name in labelled})
    runs, ages, running = (defaultdict(float, dict.fromkeys(labels.values(), 0.0)) for _ in range(3))
    for each in figures.waiting:
        runs[labels[each.queue]] += each.runs
        ages[labels[each.queue]] = max(ages[labels[each.queue]], (figures.now - each.since) / SECOND)
    for name, count in figures.running_by_queue.items():
        running[labels[name]] += count
    yield _labelled("queue_backlog_runs", "Runs that are due and wait for a worker or a limit.", ["queue"], runs)
    yield _labelled("queue_backlog_age_seconds", "How long the oldest of them has been due.", ["queue"], ages)
    yield _labelled("queue_runs_running", "Runs under way.", ["queue"], running)


def _jobs(jobs: list[JobMetrics]) -> Iterator[Metric]:
    """The label is `name`, since Prometheus keeps `job` for the target."""
    for what, meaning in (
        ("last_success", "When its last success ended."),
        ("next_run", "When its next run is due."),
        ("running_since", "When its oldest run under way started."),
    ):
        times: dict[tuple[str, ...], float] = {(job.name,): at / SECOND for job in jobs if (at := getattr(job, what))}
        yield _labelled(f"job_{what}_timestamp_seconds", meaning, ["name"], times)
    failing: dict[tuple[str, ...], float] = {(job.name,): job.is_failing for job in jobs}
    yield _labelled("job_failing", "1 when it has a failed run and no success since.", ["name"], failing)
    yield _labelled("job_paused", "1 when it is paused.", ["name"], {(job.name,): job.is_paused for job in jobs})


def _recent(tasks: list[str], tallies: list[TaskTotals]) -> Iterator[Metric]:
    labelled = set(tasks[:LABELLED_TASKS])
    runs: dict[tuple[str, ...], int] = {(task, state): 0 for task in sorted(labelled) for state in sorted(FINISHED)}
    by_task: dict[str, list[TaskTotals]] = defaultdict(list)
    for tally in tallies:
        task = tally.task if tally.task in labelled else OTHER
        runs[task, tally.state] = runs.get((task, tally.state), 0) + tally.runs
        by_task[task].append(tally)
    yield _labelled("recent_runs", "Runs that finished in the last five minutes.", ["task", "outcome"], runs)
    for what, meaning in (("duration", "from first start to end"), ("lateness", "from due to first start")):
        values: dict[tuple[str, ...], float] = {}
        for task, parts in by_task.items():
            spreads: list[Timing] = [getattr(part, what) for part in parts]
            if count := sum(spread.runs for spread in spreads):
                values[task, "mean"] = sum(spread.total for spread in spreads) / count / SECOND
                values[task, "max"] = max(spread.most for spread in spreads) / SECOND
        yield _labelled(f"recent_{what}_seconds", f"Of the recent runs, the time {meaning}.", ["task", "stat"], values)
