"""Retiring a job is audited, and alerted when it looks like two programs with one name."""

import pytest

from tocsin import Alert
from tocsin.engine.lease import Lease
from tocsin.model.definitions import Manifest
from tocsin.ops import instances, recovery


class Other:
    """An instance of the same program that stays registered, and dies if the clock outruns its lease."""

    def __init__(self, app):
        self._transact, manifest = app._backend.transact, app._runtime.declarations.current.catalog.manifest
        row = Lease(app._runtime.settings).row
        self._row = self._transact(lambda work: instances.join(work, row, Manifest(*manifest), starting=True))

    def stop(self):
        self._transact(lambda work: recovery.leave(work, self._row))


@pytest.fixture
def database():
    return "sqlite"


@pytest.fixture
def told():
    return []


@pytest.fixture
def shared(on, told):
    def make(host, *names, **settings):
        app = on(host, *names, **{"each_host": False, "notify": "page", "notify_on": "all"} | settings)

        @app.task
        def page(alert: Alert):
            told.append(alert)

        return app

    return make


def events(told, *names):
    return [(alert.event, alert.job) for alert in told if alert.event in names]


def clashes(app):
    return [each.subject for each in app.health().warnings if each.code == "job_retired"]


def test_the_start_that_sees_a_clash_says_what_to_do_and_a_death_is_alerted(shared, told, clock, caplog):
    Other(shared("db", "backup", lease="30s"))
    web = shared("web", "sweep")
    web.tick()
    assert all(word in caplog.text for word in ("backup", "--each-host", "--name"))
    clock.advance("1m")
    web.tick()
    assert sorted(events(told, "instance.gone", "job.retired")) == [("instance.gone", None), ("job.retired", "backup")]
    assert all("db:" in alert.text and "backup" in alert.text for alert in told)
    assert ([entry.action for entry in web.audit("backup")], clashes(web)) == (["retire"], ["backup"])
    web.remove_job("backup")
    assert clashes(web) == []


@pytest.mark.parametrize(("together", "is_clash"), [("14m", False), ("16m", True)])
def test_a_stop_is_a_deploy_unless_the_two_had_long_run_together(shared, told, clock, together, is_clash):
    old, heard = shared("one", "backup"), []
    old.on("job.re*")(lambda event: heard.append(event.name))
    leaving, new = Other(old), shared("two")
    clock.advance("50m")
    Other(new)
    clock.advance(together)
    leaving.stop()
    new.tick()
    assert (heard, [entry.action for entry in new.audit("backup")]) == (["job.removed", "job.retired"], ["retire"])
    assert (events(told, "job.retired"), clashes(new)) == (
        [("job.retired", "backup")] * is_clash,
        ["backup"] * is_clash,
    )


@pytest.mark.parametrize("came_back", [False, True])
def test_a_later_start_tells_whether_the_last_declarer_died(shared, told, clock, came_back):
    Other(shared("db", "backup", lease="30s"))
    clock.advance("1m")
    shared("watcher", name="another").tick()
    if came_back:
        shared("db", "backup").tick()
    shared("web").tick()
    assert events(told, "job.retired") == ([] if came_back else [("job.retired", "backup")])


def test_a_death_is_alerted_only_if_chosen_whichever_instance_notices(shared, on, told, clock):
    Other(shared("one", lease="30s"))
    clock.advance("1m")
    shared("two", notify_on=None).tick()
    assert told == []
    Other(listening := shared("two"))
    Other(shared("one", "a", each_host=True, lease="30s"))
    clock.advance("1m")
    on("three", name="silent").tick()
    listening.tick()
    [alert] = told
    assert (alert.event, alert.host, "a@one" in alert.text) == ("instance.gone", "one", True)


def test_a_crash_loop_is_folded(shared, told, clock):
    watcher = shared("two")
    for _ in range(3):
        Other(shared("one", "a", each_host=True, lease="30s"))
        clock.advance("1m")
        watcher.tick()
    assert events(told, "instance.gone") == [("instance.gone", None)]


def test_each_job_of_a_dead_host_tells_of_its_return_whichever_program_had_it(shared, told, clock):
    programs = [shared("one", name, name=name, each_host=True, lease="30s") for name in "ab"]
    for app in programs:
        Other(app)
    clock.advance("1m")
    shared("two").tick()
    for app, name in zip(programs, "ab", strict=True):
        app.run_now(f"{name}@one")
        app.tick()
    assert events(told, "job.resolved") == [("job.resolved", "a@one"), ("job.resolved", "b@one")]
