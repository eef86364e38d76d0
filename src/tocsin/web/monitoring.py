"""`/healthz` and `/metrics`.

Every metric is a gauge read from the store, so that all web processes give the same answer. A counter made from the
history would fall whenever it is pruned, so finished runs are counted over a recent window.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from tocsin.errors import TocsinError
from tocsin.model.records import JOB_STATES
from tocsin.model.rows import FINISHED, MINUTE, SECOND
from tocsin.ops.overview import TaskTotals, Timing
from tocsin.scheduler import Scheduler
from tocsin.scheduler.queries import Queries
from tocsin.web.parameters import App
from tocsin.web.problems import Json

WINDOW = 5 * MINUTE
LABELLED_TASKS = 100
OTHER_TASKS = "(other)"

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
        yield from _recent(*self._queries.task_totals(figures.now - WINDOW))


def _recent(tasks: list[str], tallies: list[TaskTotals]) -> Iterator[Metric]:
    labelled = set(tasks[:LABELLED_TASKS])
    runs: dict[tuple[str, ...], int] = {(task, state): 0 for task in sorted(labelled) for state in sorted(FINISHED)}
    by_task: dict[str, list[TaskTotals]] = defaultdict(list)
    for tally in tallies:
        task = tally.task if tally.task in labelled else OTHER_TASKS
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
