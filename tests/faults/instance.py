"""The process of one instance. It imports Tocsin only once it knows which release it is to be."""

import ctypes
import inspect
import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tests.faults.journal import Journal, true_time

WORKLOAD = "tests.faults.workload"
OUTSTANDING = 10  # of the runs that one process enqueues
ID_USED_BEFORE = 99  # an exit code


class Setup(NamedTuple):
    """`producing`, `skew` and `ready` are values shared with the harness."""

    journal: Journal
    number: int  # of its host
    store: str
    bus: str | None
    mixed: bool
    sabotage: str | None
    producing: ctypes.c_bool
    skew: ctypes.c_double
    ready: ctypes.c_int  # the last process to have started on this host


def serve(setup, source):
    """`source` is the folder of a past release, or none for the current code."""
    try:  # the journal knows a process by its id, which in a long run the system gives out again
        setup.journal.path.with_name(f"{os.getpid()}.pid").touch(exist_ok=False)
    except FileExistsError:
        sys.exit(ID_USED_BEFORE)
    setup.journal.write("launched", number=setup.number, is_current=not source)
    if source:
        for name in [name for name in sys.modules if name.startswith(("tocsin", WORKLOAD))]:
            del sys.modules[name]
        sys.path.insert(0, str(source))
        assert Path(inspect.getfile(import_module(WORKLOAD).Scheduler)).is_relative_to(source)
    elif setup.sabotage:
        import_module("tests.faults.sabotage").SABOTAGE[setup.sabotage].apply(setup.number)
    tocsin, workload, journal = import_module("tocsin"), import_module(WORKLOAD), setup.journal
    logging.basicConfig(filename=journal.path.with_name("instances.log"), format="%(created)f %(process)d %(message)s")
    time.time = lambda: true_time() + setup.skew.value
    time.time_ns = lambda: int(time.time() * 1e9)
    app = workload.build(journal, setup.producing, setup.number, mixed=setup.mixed, store=setup.store, bus=setup.bus)
    started = threading.Event()
    threading.Thread(target=_end_with_the_harness, daemon=True).start()
    tasks = [task for task in workload.ENQUEUED if task != "saga" or not setup.mixed]
    threading.Thread(target=_produce, args=[app, setup, started, tocsin, tasks], daemon=True).start()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    if not setup.ready.value:  # so that the jobs are declared well inside one second, and their first run is certain
        time.sleep(-true_time() % 1)
        if app.jobs():
            journal.write("declared")
    while not started.is_set():  # a start fails while the store is away, and a supervisor would try again
        with suppress(tocsin.StoreError):
            app.start()
            started.set()
        started.wait(0.2)
    journal.write("ready")
    setup.ready.value = os.getpid()
    while not stop.wait(0.2):  # a signal that reaches another thread does not end a wait in this one
        pass
    app.stop()
    journal.write("stopped")


def _end_with_the_harness():
    multiprocessing.parent_process().join()
    os._exit(1)


def _produce(app, setup, started, tocsin, tasks):
    started.wait()
    runs = []
    for task in itertools.islice(itertools.cycle(tasks), os.getpid() % len(tasks), None):
        with suppress(tocsin.StoreError):
            if setup.producing.value and (len(runs) < OUTSTANDING or app.get_run(runs[-OUTSTANDING]).finished_at):
                runs.append(app.enqueue(task, {"ticket": (ticket := uuid.uuid4().hex)}).id)
                setup.journal.write("enqueued", run=runs[-1], ticket=ticket)
        time.sleep(1)
