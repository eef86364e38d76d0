"""Programs that fork, log and set themselves up as real ones do, and `run --reload`."""

import json
import signal
from pathlib import Path

import pytest

from tests.support import lines, wait_for

CORE = "from tocsin import Scheduler\napp = Scheduler()\n"
TASKS = """
import atexit, logging, sys, threading, time
import settings
from core import app

assert settings.ready, "settings.configure() comes first"

@app.job("@yearly", process=True, run_on_start=True, retry=1)
def report():
    logging.getLogger("shop").info("from the child", extra={"unpicklable": threading.Lock()})
    atexit.register(logging.getLogger("shop").warning, "at its exit")
    settings.left_open = open("unflushed", "w")
    settings.left_open.write("written")
"""
SETTINGS = """
import logging
ready = False

def configure():
    global ready
    ready = True
    logging.basicConfig(level="INFO", handlers=[logging.StreamHandler(), logging.FileHandler("shop.log")])
"""
ENTRIES = {
    "module": ("import settings\nsettings.configure()\nimport tasks\nfrom core import app", "main.py"),
    "factory": (
        "import settings\ndef create():\n settings.configure()\n import tasks\n return tasks.app",
        "main:create",
    ),
}


def write_program(main):
    for name, source in {"core": CORE, "tasks": TASKS, "settings": SETTINGS, "main": main}.items():
        Path(f"{name}.py").write_text(source)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_child_is_set_up_logs_and_exits_as_its_parent_does(processes, entry):
    source, target = ENTRIES[entry]
    write_program(source)
    process = processes.tocsin("run", target, "--once", "--log", "json")
    assert process.wait(90) == 0
    records = [json.loads(line) for line in lines(process.log)]
    own = [(record["level"], record["message"], record.get("job")) for record in records if record["logger"] == "shop"]
    assert own == [("info", "from the child", "report"), ("warning", "at its exit", None)]
    assert Path("shop.log").read_text().count("from the child") == 1
    assert Path("unflushed").read_text() == "written"


def test_the_child_of_a_script_imports_it_and_uses_the_log_handlers_of_its_main_block(processes):
    main = "\nif __name__ == '__main__':\n logging.root.addHandler(logging.FileHandler('late.log'))\n app.tick()"
    write_program(f"import logging\n{ENTRIES['module'][0]}{main}")
    process = processes.python("main.py")
    assert process.wait(90) == 0
    for file in (process.log, Path("late.log"), Path("shop.log")):
        assert file.read_text().count("from the child") == 1


FORKING = """
import multiprocessing, signal, time
from tocsin import Scheduler
app = Scheduler()

def handlers():
    return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]

plain = handlers()

def is_as_in_a_plain_script():
    return handlers() == plain and not signal.pthread_sigmask(signal.SIG_BLOCK, [])

@app.job("@yearly", run_on_start=True, retry=1)
def crunch():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.apply(is_as_in_a_plain_script)
        pool.apply_async(time.sleep, [600])
    assert not multiprocessing.active_children()
"""


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_the_workers_of_a_pool_die_as_in_a_plain_script(processes, flags):
    Path("jobs.py").write_text(FORKING)
    Path("more.toml").write_text("")
    process = processes.tocsin("run", "jobs.py", "more.toml", *flags)
    wait_for(lambda: "(run " in process.log.read_text(), 60)
    assert ") succeeded" in process.log.read_text()


CONFIGURING = """
import logging.config
from tocsin import Scheduler
app = Scheduler()
console = {"handlers": {"console": {"class": "logging.StreamHandler"}}, "root": {"handlers": ["console"]}}
logging.config.dictConfig({"version": 1})

@app.job("@yearly", run_on_start=True, retry=1)
def migrate():
    logging.config.dictConfig({"version": 1} | console)
    raise ValueError("no such column")
"""


def test_a_failure_is_printed_once_whenever_the_program_configures_logging(processes):
    Path("jobs.py").write_text(CONFIGURING)
    process = processes.tocsin("run", "jobs.py", "--once", "--log", "json")
    assert process.wait(60) == 0
    records = [json.loads(line) for line in lines(process.log)]
    assert records[0]["message"].startswith("using the store")
    (failure,) = [record for record in records if record["level"] == "error"]
    assert failure["message"].count("Traceback") == 1


def test_reload_follows_edits_and_outlives_a_broken_one(processes):
    Path("words.py").write_text("WORD = 'first'")
    Path("jobs.py").write_text(
        f"{CORE}import words\n@app.job('@yearly', run_on_start=True)\ndef say(): print('said', words.WORD)"
    )
    process = processes.tocsin("run", "jobs.py", "--reload")
    wait_for(lambda: "said first" in process.log.read_text(), 60)
    Path("words.py").write_text("WORD = (")
    wait_for(lambda: "waiting for a change" in process.log.read_text(), 60)
    assert "SyntaxError" in process.log.read_text()
    Path("words.py").write_text("WORD = 'third'")
    wait_for(lambda: "said third" in process.log.read_text(), 60)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert lines(process.log)[-1].endswith("stopped")


@pytest.mark.parametrize("flags", [["--once"], ["--processes", "2"]])
def test_reload_is_for_one_lasting_process(refused, flags):
    assert f"takes no {flags[0]}" in refused("run", "jobs.py", "--reload", *flags)


def test_logs_prints_a_runs_or_a_jobs_log_as_plain_text(tocsin, refused):
    Path("tocsin.toml").write_text(
        "[jobs.backup]\nschedule = '@yearly'\nrun_on_start = true\nlogs = '1MiB'\n"
        "retry = { attempts = 2, delay = 0 }\ncommand = '''printf '\\033[2Jtry %s' $TOCSIN_ATTEMPT; exit 1'''\n"
    )
    tocsin("run", "--once")
    run_id = json.loads(tocsin("show", "backup", "--json").stdout)["id"]
    assert tocsin("logs", "backup", "-f").stdout == "\\x1b[2Jtry 1\n[attempt 2]\n\\x1b[2Jtry 2\n"
    assert tocsin("logs", run_id, "--attempt", 1).stdout == "\\x1b[2Jtry 1\n"
    assert "no log of attempt 3" in tocsin("logs", run_id, "--attempt", 3).stderr
    assert "no run 999" in refused("logs", 999)
