"""G10: what health said while a job was kept from succeeding, and after the last fault."""

from tests.faults.workload import DEADLINE, PERIODS, WATCHED

SLACK_SECONDS = 0.1


def silent_delays(seen):
    """Two looks that found the same last success had none between them."""
    unchanged_since = {}
    for look in seen.entries["health"]:
        waited = look.since - unchanged_since.setdefault(look.success, look.at)
        if waited > PERIODS[WATCHED] + DEADLINE + SLACK_SECONDS and ["job_late", WATCHED] not in look.problems:
            yield f"{WATCHED} had no success for {waited:.1f} s up to {look.since}, and health said {look.problems}"


def lasting_problems(seen):
    if (looks := seen.entries["health"]) and not has_cleared(looks, seen.until):
        yield f"after the last fault, health still says {looks[-1].problems}"


def has_cleared(looks, since):
    return any(look.since > since and not look.problems for look in looks)


def figures(seen):
    late = [look for look in seen.entries["health"] if ["job_late", WATCHED] in look.problems]
    return {"looks at health": len(seen.entries["health"]), "of them with a late job": len(late)}
