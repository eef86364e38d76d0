"""Release 1.0 and the current code share a store, as they do in a rolling update and in a rollback."""

import json
from itertools import accumulate
from pathlib import Path

from tests.promises.versions import stop
from tests.support import lines, wait_for

PROGRAM = Path(__file__).with_name("mixed_program.py").read_text("utf-8")
PRINT_STATS = "stats = app.stats('beat'); print([stats.runs, stats.failures, stats.skips])"


def journal():
    return [json.loads(line) for line in lines(Path("journal.jsonl"))]


def noted(what, by=None):
    return [value for kind, version, value in journal() if kind == what and (by is None or version == by.name)]


def wait_for_a_beat(version):
    before = len(noted("beat", version))
    wait_for(lambda: len(noted("beat", version)) > before)


def replace(stage, leaving, worker, arriving, client):
    """Starts one version beside the other's worker, has both work, and stops that worker. Returns the new one."""
    earlier, gathered = len(noted("left")), len(noted("gathered"))
    wait_for(lambda: noted("saved", leaving) and len(noted("entered")) >= earlier + 2)

    successor = arriving.start(PROGRAM)
    for version in (leaving, arriving):  # the workers enqueue, which is quicker than starting a process to do it
        client.enqueue(f"produce_{version.name}", {"stage": stage, "failing": version is leaving})
    wait_for(lambda: {f"{stage} old", f"{stage} new"} <= set(noted("errand")))
    wait_for(lambda: noted("paged", arriving) and len(noted("gathered")) >= gathered + 2)
    assert len(noted("entered")) == earlier + 2, "the runs of one version must fill the limit for both"
    Path(stage).touch()
    wait_for(lambda: len(noted("left")) >= earlier + 6)

    stop(worker)
    wait_for(lambda: noted("resumed", arriving))
    wait_for_a_beat(arriving)
    return successor


def test_a_rolling_update_and_a_rollback(old, new, empty_database, make_app):
    worker = old.start(PROGRAM + "occupy.enqueue('update')")
    wait_for_a_beat(old)
    client = make_app(empty_database)
    worker = replace("update", old, worker, new, client)
    client.enqueue("occupy_new", {"stage": "rollback"})
    worker = replace("rollback", new, worker, old, client)
    stages = ["rollback", "update"]
    labels = [f"{stage} {name} {number}" for stage in stages for name in ("old", "new") for number in range(20)]
    wait_for(lambda: set(labels) <= set(noted("shared")))
    stop(worker)

    beats = sorted(noted("beat"))
    assert beats == list(range(beats[0], beats[-1] + 1))
    assert sorted(noted("shared")) == sorted(labels)
    assert len(noted("entered")) == len(set(noted("entered"))) == 12
    assert max(accumulate({"entered": 1, "left": -1}.get(what, 0) for what, _, _ in journal())) == 2

    for one, other in [(old, new), (new, old)]:
        assert sorted(noted("errand", one)) == [f"{stage} {other.name}" for stage in stages]
        [export] = noted("saved", other)
        assert noted("resumed", one) == [[export, 1, {"saved_by": other.name}]]
        assert noted("paged", one) == [["run.failed", f"fail_{other.name}", 1]]
        assert sorted(noted("squared", one)) == [1, 1, 2, 2, 3, 3, 4, 4]
        assert noted("gathered", one) == [[1, 4, 9, 16]] * 2

    others = [(run.task, run.state) for run in client.runs(limit=1000) if run.job is None and run.state != "succeeded"]
    assert sorted(others) == [("fail_new", "failed"), ("fail_old", "failed")]
    totals, stats = [len(beats), sum(second % 2 for second in beats), 0], client.stats("beat")
    assert [stats.runs, stats.failures, stats.skips] == totals
    assert json.loads(old.run(PRINT_STATS, PROGRAM)) == totals
