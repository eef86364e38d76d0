"""APScheduler 3 on the same database, with `misfire_grace_time=None` so that it drops nothing, and SQLite in WAL."""

import time
from contextlib import contextmanager

from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import create_engine

from benchmarks.contenders import (
    EVERY_SECOND_JOBS,
    JOBS,
    SAMPLES,
    SUSTAINED_SECONDS,
    median_lateness,
    p99_lateness,
    rate_of,
    wait_until,
    whole_second,
)

starts = []


def noop():
    starts.append(time.time())


@contextmanager
def started(url, paused=False):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:"))
    if url.startswith("sqlite"):
        with engine.connect() as conn:
            conn.exec_driver_sql("PRAGMA journal_mode = WAL")
    stores = {"default": SQLAlchemyJobStore(engine=engine)}
    scheduler = BackgroundScheduler(jobstores=stores, job_defaults={"misfire_grace_time": None}, timezone="UTC")
    scheduler.start(paused)
    yield scheduler
    scheduler.shutdown()


def burst(url):
    with started(url, paused=True) as scheduler:
        began = time.time()
        for _ in range(200):
            scheduler.add_job(noop, "cron", month=2, day=29)
        due = whole_second(lead=2 + 1.5 * (time.time() - began) * JOBS / 200)
        scheduler.remove_all_jobs()
        for _ in range(JOBS):
            scheduler.add_job(noop, "cron", minute=due.minute, second=due.second, next_run_time=due)
        scheduler.resume()
        assert time.time() < due.timestamp(), "the jobs were not all added in time"
        wait_until(lambda: len(starts) >= JOBS)
    return p99_lateness(starts, due)


def sustained(url, jobs=EVERY_SECOND_JOBS, seconds=SUSTAINED_SECONDS):
    with started(url, paused=True) as scheduler:
        for _ in range(jobs):
            scheduler.add_job(noop, "cron", second="*")
        scheduler.resume()
        rate = rate_of(starts, seconds)
        scheduler.pause()
        return rate


def overloaded(url, seconds=SUSTAINED_SECONDS):
    return sustained(url, jobs=2 * EVERY_SECOND_JOBS, seconds=seconds)


def timer(url):
    with started(url) as scheduler:
        scheduler.add_job(noop, "cron", second="*")
        wait_until(lambda: len(starts) > SAMPLES, 0.7)
        time.sleep(0.1)
    return median_lateness(starts)


def add_jobs(url):
    with started(url, paused=True) as scheduler:
        began = time.perf_counter()
        for n in range(JOBS):
            scheduler.add_job(noop, "cron", id=f"job-{n}", minute=n % 60, hour=n % 24, day=1, month=1)
        return 1000 * (time.perf_counter() - began)
