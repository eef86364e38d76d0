"""Small programs for the tests that kill, freeze and starve them. Each takes its store from the environment."""

import logging
import os
import resource
import signal
import socket
from contextlib import suppress

from tests.support import wait_for
from tocsin import Retry, Scheduler, StoreError, current


def build(journal, own_lease=None, **settings):
    """Each task that waits does so until the journal says "go"."""
    app = Scheduler(**settings)

    def note_start():
        run = current()
        journal.write("start", run=run.run_id, checkpoint=run.checkpoint, due=run.scheduled_for.timestamp())

    def waits():
        note_start()
        current().save("half")
        journal.write("saved")
        wait_for(lambda: journal.read("go"), 100)
        journal.write("end", cancelled=current().cancelled)
        return os.getpid()

    def overwrites():
        note_start()
        wait_for(lambda: journal.read("go"), 100)
        with suppress(Exception):
            current().save(os.getpid())
        journal.write("overwrote")
        return os.getpid()

    def dies():
        note_start()
        os.kill(os.getpid(), signal.SIGKILL)

    def listens(port: int):
        with socket.create_connection(("127.0.0.1", port)) as peer:
            note_start()
            return peer.recv(100).decode()

    app.task(waits, retry=Retry(attempts=10, delay=0))  # a save may meet a connection that an outage broke
    app.task(waits, name="at_most_once", recover=False)
    if own_lease:
        app.task(waits, name="own_lease", lease=own_lease)
    app.task(overwrites)
    app.task(dies)
    app.task(listens)
    app.task(lambda padding="": note_start(), name="quick")
    return app


def serve(journal, settings):
    build(journal, **settings).serve()


def fork_web_workers(journal, count):
    app = build(journal)
    app.declare("every-second", "quick", "* * * * * *", misfire="all")
    for _ in range(count):
        if os.fork() == 0:
            try:
                with app:
                    journal.write("started")
                    wait_for(lambda: journal.read("go"), 60)
                journal.write("stopped")
            finally:
                os._exit(0)
    for _ in range(count):
        os.wait()


def daemonize(journal):
    """Uses the store, forks, and leaves the child to go on."""
    app = build(journal)
    app.enqueue("quick")
    if os.fork() == 0:
        try:
            app.enqueue("quick")
            journal.write("forked")
            wait_for(lambda: journal.read("go"))
            app.enqueue("quick")
            journal.write("enqueued")
        finally:
            os._exit(0)
    wait_for(lambda: journal.read("forked"))
    app._backend.close()  # as its exit would
    journal.write("closed")


def start_together(journal, store, barrier, enqueues):
    """Starts when all the others do, and enqueues while it works."""

    class Complaints(logging.Handler):
        def emit(self, record):
            journal.write("complaint", text=record.getMessage())

    logging.getLogger("tocsin").addHandler(Complaints(logging.WARNING))
    app = build(journal, store=store, lease=5)
    barrier.wait(60)
    with app:
        for run in [app.enqueue("quick") for _ in range(enqueues)]:
            app.wait(run, 60)


def fill_the_disk(journal):
    """No file may grow past a megabyte until the store has refused a run and the instance has said it is unwell."""
    with build(journal, lease=1) as app:
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, unlimited[1]))
        try:
            while True:
                journal.write("enqueued", run=app.enqueue("quick", {"padding": "x" * 20_000}).id)
        except StoreError as error:
            journal.write("refused", text=str(error))
        wait_for(lambda: not app.health())
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        for entry in journal.read("enqueued"):
            app.wait(entry.run, 30)
        wait_for(app.health)
