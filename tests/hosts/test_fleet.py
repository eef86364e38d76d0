"""The fleet of the manual: three hosts on one PostgreSQL, each with the shared file and a crontab of its own."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import tomli_w

from tests.support import ROOT, lines, wait_for

HOSTS = ("db1", "web1", "web2")
# Each is in the database until it is let out. One that finds the other there leaves a mark.
IN_DATABASE = """mkdir busy || touch together; echo "$TOCSIN_JOB $TOCSIN_HOST $PGUSER" >> database
until [ -e "leave-$TOCSIN_JOB" ]; do sleep 0.05; done; rmdir busy"""
LONG = 'touch long-began; until [ -e long-may-end ]; do sleep 0.05; done; echo "done on $TOCSIN_HOST"'


def write_files():
    """The manual's file, with commands that leave a trace, and a time that is about to come."""
    fleet = tomllib.loads(re.search(r"```toml\n(.*?)```", (ROOT / "docs/fleets.md").read_text(), re.DOTALL)[1])
    jobs = fleet["jobs"]
    del fleet["store"], fleet["notify"]
    jobs["rotate-logs"]["command"] = 'echo "$TOCSIN_JOB $TOCSIN_HOST" >> rotated'
    for name in "backup", "vacuum":
        jobs[name] |= {"command": IN_DATABASE, "env_file": "database.env"}
    for job in jobs.values():
        del job["schedule"]
        job["at"] = "2020-01-01T00:00:00Z"  # one occurrence, which is due as soon as a host declares it
    jobs["page"] = {"command": 'printf "%s\\n" "$TOCSIN_ARGS" >> alerts'}
    Path("fleet.toml").write_text(tomli_w.dumps(fleet))
    Path("database.env").write_text("PGUSER=shop\n")
    for host in HOSTS:
        Path(host).mkdir()
        Path(host, "crontab").write_text(f"HOME={Path.cwd()}\n0 0 1 1 * {LONG if host == 'web1' else 'true'}\n")


def alerts(event):
    told = [json.loads(line) for line in lines(Path("alerts"))]
    return [alert for args in told for alert in args.values() if alert["event"] == event]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("database", ["postgres"])
def test_three_hosts(store, make_app, processes):
    def start(host):
        variables = {"TOCSIN_HOST": host, "TOCSIN_LEASE": "5s", "TOCSIN_NOTIFY": "page", "TOCSIN_NOTIFY_ON": "all"}
        return [
            processes.tocsin("run", "fleet.toml", "--queues", "*" if host == "db1" else "db:0,*", **variables),
            processes.tocsin("run", f"{host}/crontab", "--each-host", **variables),
        ]

    def until(condition):
        return wait_for(condition, 120)

    write_files()
    app = make_app()
    assert app.jobs() == []
    started = {host: start(host) for host in HOSTS}
    until(lambda: sum(each.live for each in app.health().instances) == 6)
    chores = {job.name.rpartition("@")[2]: job.name for job in app.jobs() if job.program == "crontab"}
    assert sorted(chores) == [*HOSTS]

    # Once on each; and the backup on its own host, never beside the vacuum.
    until(lambda: len(lines(Path("rotated"))) >= 3)
    for count in 1, 2:
        inside = until(lambda: lines(Path("database"))[count - 1 :])  # noqa: B023
        assert len(inside) == 1
        Path(f"leave-{inside[0].split()[0]}").touch()
    until(lambda: app.stats("backup").runs and app.stats("vacuum").runs)
    assert "backup db1 shop" in lines(Path("database")) and not Path("together").exists()

    # Drained in the middle of a long command.
    long = app.run_now(chores["web1"])
    until(Path("long-began").exists)
    draining = processes.tocsin("pause", "--host", "web1", "--wait")
    until(lambda: "Waiting for 1 run" in draining.log.read_text())
    held = app.run_now("rotate-logs@web1")
    assert draining.poll() is None
    Path("long-may-end").touch()
    assert draining.wait(60) == 0
    assert (app.get_run(long).output, app.get_run(held).state) == ("done on web1\n", "pending")

    # Killed, and started again.
    for process in started["web2"]:
        process.kill()
    [gone] = until(lambda: [each for each in alerts("instance.gone") if chores["web2"] in each["text"]])
    assert gone["host"] == "web2"
    until(lambda: any("rotate-logs@web2" in each["text"] for each in alerts("instance.gone")))
    health = app.health()
    assert [each.host.partition(":")[0] for each in health.instances if not each.live] == ["web2", "web2"]
    assert ("instance_gone", "web2") in [(each.code, each.subject) for each in health.warnings]
    app.run_now(chores["web2"])
    start("web2")
    assert [each["job"] for each in until(lambda: alerts("job.resolved"))] == [chores["web2"]]
    assert sorted(lines(Path("rotated"))) == [f"rotate-logs@{host} {host}" for host in HOSTS]
    assert app.jobs(state="retired") == []

    # Gone for good.
    for process in started["web1"]:
        process.terminate()
        assert process.wait(60) == 0
    forgetting = processes.tocsin("forget", "web1")
    assert forgetting.wait(60) == 0 and "retired 2 jobs" in forgetting.log.read_text()
    assert app.get_run(held).state == "cancelled"
