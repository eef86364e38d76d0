"""`--each-host`, `forget`, and a run's starts on the command line."""

from pathlib import Path

import pytest


@pytest.fixture
def database():
    return "sqlite"


def test_one_crontab_on_two_hosts(store, tocsin, refused):
    Path("crontab").write_text("0 0 1 1 * true\n")
    for host in "one", "two":
        started = tocsin("run", "crontab", "--once", "--each-host", "--host", host)
        assert f"@{host} is next due" in started.output
    name = next(word for word in tocsin("jobs").stdout.split() if word.endswith("@one")).removesuffix("@one")
    assert tocsin("pause", name).stdout == f"Job {name}@one is paused.\nJob {name}@two is paused.\n"
    assert tocsin("edit", name, "--set", "timeout=5m").stdout.count("Changed.") == 2
    assert f"{name}@one" in refused("trigger", name)
    assert "did you mean 'two'" in refused("forget", "twoo")
    assert tocsin("forget", "two").stdout == f"Forgot the host two, and retired 1 job:\n  {name}@two\n"
    assert tocsin("resume", name).stdout.count("Job") == 1


def test_show_lists_the_starts(store, tocsin):
    Path("tocsin.toml").write_text(
        '[jobs.it]\ndescription = "Fails."\ncommand = "exit 3"\nretry = { attempts = 2, delay = 0 }'
    )
    assert tocsin("check").stdout.startswith("it: on demand\n  Fails.\n")
    tocsin("run", "--once")
    tocsin("trigger", "it")
    tocsin("run", "--once", "--host", "one")
    starts = tocsin("show", "it").stdout.partition("Starts:\n")[2].splitlines()[1:3]
    assert [line.startswith("one:") and line.endswith("exited with code 3") for line in starts] == [True, True]
