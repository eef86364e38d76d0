"""A seeded caller tries every verb in any order. What then really runs is held against its limits and approvals."""

import random
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from tocsin import Once, Refused

PERIOD, HORIZON, TTL = timedelta(minutes=10), timedelta(minutes=30), timedelta(hours=3)
MAX_JOBS, MAX_PENDING = 2, 1
STEP = timedelta(minutes=1)


@dataclass
class Approval:
    """What a person agreed to, counted from the schedule that they were shown."""

    note: str
    end: datetime
    runs_left: int


def any_schedule(draw, now, *, nested=False):
    minute, gap = draw.randrange(60), draw.choice([1, 5, 9, 10, 10, 15, 20, 30, 60])
    soon = now + draw.randrange(90) * STEP
    forms = [
        {"in": f"{draw.choice([0, 1, 3, 10, 25, 31, 80])}m"},
        {"at": soon.isoformat()},
        {"every": f"{gap}m"},
        {"cron": f"{minute % gap}-59/{gap} * * * *"},
        {"cron": draw.choice(["H * * * *", "H/20 * * * *", "H/7 * * * *"])},
        {"days": "daily", "times": [f"{soon + n * gap * STEP:%H:%M}" for n in range(draw.randint(1, 4))]},
        {"rrule": f"FREQ=MINUTELY;INTERVAL={gap}" + draw.choice(["", ";COUNT=3"]), "start": f"{soon:%Y-%m-%dT%H:%M}"},
        {"rrule": f"FREQ=HOURLY;BYMINUTE={minute},{(minute + gap) % 60}"},
    ]
    if not nested and draw.random() < 0.25:
        return {"any_of": [any_schedule(draw, now, nested=True) for _ in range(2)]}
    return draw.choice(forms)


def any_request(draw, now):
    fields = {"schedule": any_schedule(draw, now)} if draw.random() < 0.8 else {}
    for bound, reach in ("starts_at", 40), ("ends_at", 400):
        if draw.random() < 0.15:
            fields[bound] = draw.choice([now + draw.randrange(reach) * STEP, "none"])
    return fields | ({"args": {"note": draw.choice("ab")}} if draw.random() < 0.15 else {})


def end_of(job):
    end = job.expires_at or job.schedule.next_after("2000-01-01")
    return min(end, datetime.fromisoformat(job.policy.get("ends_at") or end.isoformat()))


def times_of(job, set_at):
    """One by one. `set_at` is when its schedule was given, which an interval counts from."""
    start = datetime.fromisoformat(job.policy.get("starts_at") or "2000-01-01T00:00Z")
    since = set_at - 2 * STEP if isinstance(job.schedule, Once) else set_at
    return [at for at in job.schedule.between(since, end_of(job)) if at >= start]


def approve(app, name, set_at):
    job = app.approve(name)
    return Approval(job.args.get("note", ""), end_of(job), len(times_of(job, set_at)))


@pytest.mark.parametrize(("seed", "beyond"), [(1, "approval"), (2, "approval"), (3, "allow"), (4, "deny")])
def test_no_update_rule_or_union_gets_round_the_limits(memory, hire, clock, monkeypatch, seed, beyond):
    limits = {"min_period": PERIOD, "max_horizon": HORIZON, "ttl": TTL, "max_jobs": MAX_JOBS, "max_churn": 10**6}
    ada, draw = hire(memory, beyond=beyond, max_pending=MAX_PENDING, **limits), random.Random(seed)
    monkeypatch.setattr("secrets.token_hex", lambda size: draw.randbytes(size).hex())  # a job's name decides its `H`
    approvals, free, set_at, runs, done = {}, {}, {}, [], Counter()
    for _ in range(150):
        now, held = clock.now(), [job for job in ada.jobs() if job.state != "done"]
        assert len(held) <= MAX_JOBS
        assert sum(job.state == "pending_approval" for job in held) <= MAX_PENDING
        job = draw.choice(held) if held else None
        verb = draw.choices(["create", "update", "skip_next", "remove_job"], [3, 12, 1, 1])[0] if job else "create"
        try:
            if verb in ("skip_next", "remove_job"):
                getattr(ada, verb)(job.name)
            else:
                fields = any_request(draw, now)
                if beyond == "deny" and draw.random() < 0.5:  # or little would be accepted
                    fields["schedule"] = {"in": f"{draw.randrange(35)}m"}
                new = ada.create_job("remind", **fields) if verb == "create" else ada.update_job(job.name, **fields)
                if verb == "create" or new.schedule != job.schedule:
                    set_at[new.name] = now
                is_once = isinstance(new.schedule, Once)
                if is_once and (at := new.schedule.next_after("2000-01-01")) <= now + HORIZON:
                    free[new.name, at] = True
                if new.state == "pending_approval":
                    approvals.pop(new.name, None)
                    if draw.random() < 0.7:
                        approvals[new.name] = approve(memory, new.name, set_at[new.name])
                elif beyond != "allow" and not is_once:  # it has kept its approval
                    coming = [at for at in times_of(new, set_at[new.name]) if at > now]
                    assert len(coming) <= approvals[new.name].runs_left
                    assert end_of(new) <= approvals[new.name].end
                    done["kept"] += 1
            done[verb] += 1
        except Refused as refused:
            done[refused.code] += 1
        for _ in range(draw.choice([0, 1, 1, 10])):
            runs += (started := [run for run in memory.tick() if run.started_at])
            for run in started:
                if beyond != "allow" and not free.pop((run.job, run.scheduled_for), False):
                    approval = approvals[run.job]
                    approval.runs_left -= 1
                    assert approval.runs_left >= 0
                    assert (run.result, run.scheduled_for <= approval.end) == (f"ada: {approval.note}", True)
            clock.advance(STEP)

    for name in {run.job for run in runs}:
        assert all(b - a >= PERIOD for a, b in pairwise(run.scheduled_for for run in runs if run.job == name))
    times = sorted(run.scheduled_for for run in runs)
    assert all(last - first >= PERIOD for first, last in zip(times, times[MAX_JOBS:], strict=False))
    assert min(len(runs), done["update"], done["too_frequent"]) >= 5, (len(runs), done)
    assert done["kept"] >= 3 or beyond != "approval"
