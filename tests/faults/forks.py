"""Real processes that start in milliseconds, forked from one that has already imported Tocsin."""

import atexit
import multiprocessing
import multiprocessing.connection
import os
import threading

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "alembic.operations",
        "pika",
        "psycopg",
        "pymysql",
        "pytest",
        "sqlalchemy.dialects.postgresql",
        "sqlalchemy.dialects.sqlite",
        "tocsin.engine.instance",
        "tocsin.scheduler",
    ]
)

_reaping = threading.Lock()  # starting a process reads the others' exit codes, and each can be read only once


def fork(function, *arguments):
    """Call a module's function in a new process, with today's variables and folder."""
    process = CONTEXT.Process(target=_main, args=(dict(os.environ), function, arguments))
    with _reaping:
        process.start()
    return process


def exit_code(process):
    """Waits for it to end."""
    multiprocessing.connection.wait([process.sentinel])
    with _reaping:
        return process.exitcode


def end(process):
    process.kill()
    process.join()


def _main(variables, function, arguments):
    os.environ.clear()
    os.environ.update(variables)
    function(*arguments)
    atexit._run_exitfuncs()  # as a program would; multiprocessing leaves them out
