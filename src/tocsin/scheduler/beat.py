"""A Celery application's `beat_schedule` as jobs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tocsin.actions.celery import Celery
from tocsin.errors import BadInput, short_repr
from tocsin.schedules import Schedule, from_celery


class BeatJob(NamedTuple):
    name: str
    schedule: Schedule
    send: Celery
    args: dict[str, Any]


def beat_zone(celery_app: Any) -> str:
    if celery_app.conf.timezone or celery_app.conf.enable_utc:
        return str(celery_app.conf.timezone or "UTC")
    from tzlocal import get_localzone_name

    return get_localzone_name()


def beat_jobs(celery_app: Any) -> list[BeatJob]:
    if not callable(getattr(celery_app, "send_task", None)):
        raise BadInput(f"include_beat takes a Celery application, not {short_repr(celery_app)}")
    from celery.schedules import crontab

    # As beat does, since tasks' modules and signal handlers add entries too.
    celery_app.loader.import_default_modules()
    celery_app.finalize()
    conf = celery_app.conf
    entries = dict(conf.beat_schedule or {})
    if conf.result_backend and conf.result_expires and not celery_app.backend.supports_autoexpire:
        cleanup = {"task": "celery.backend_cleanup", "schedule": crontab(0, 4), "options": {"expires": 12 * 3600}}
        entries.setdefault("celery.backend_cleanup", cleanup)
    return [_job(celery_app, name, entry) for name, entry in entries.items()]


def _job(celery_app: Any, name: str, entry: Mapping[str, Any]) -> BeatJob:
    from celery.schedules import maybe_schedule

    try:
        if not isinstance(entry, Mapping) or not entry.keys() >= {"task", "schedule"}:
            raise BadInput("it needs a task and a schedule")
        args, kwargs = list(entry.get("args") or ()), dict(entry.get("kwargs") or {})
        if any(map(callable, (*args, *kwargs.values()))):
            raise BadInput("an argument that is worked out at each send cannot be stored: have the task work it out")
        schedule = entry["schedule"]
        schedule = from_celery(maybe_schedule(schedule, True, celery_app) if entry.get("relative") else schedule)
        options = dict(entry.get("options") or {}) | ({"args": args} if args else {})
        return BeatJob(name, schedule, Celery(celery_app, entry["task"], **options), kwargs)
    except BadInput as error:
        raise type(error)(f"the beat entry {short_repr(name)}: {error}") from None
