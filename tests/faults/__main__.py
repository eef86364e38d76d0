"""Injects faults into real instances, prints the figures, and exits with 1 if a guarantee was broken."""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.faults import harness
from tests.faults.faults import DATABASES
from tests.faults.sabotage import SABOTAGE
from tests.promises.versions import RELEASE_1_0, unpack
from tests.services import server_url


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--database", nargs="+", choices=DATABASES, default=DATABASES, help="run side by side")
    parser.add_argument("--faults", type=int, default=50, help="on each database")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--instances", type=int, choices=range(3, 9), default=3)
    parser.add_argument("--sabotage", choices=SABOTAGE, help="break Tocsin first, to see a check fail")
    parser.add_argument("--mixed", action="store_true", help="run release 1.0 beside the current code")
    parser.add_argument("--no-broker", action="store_true", help="do without RabbitMQ")
    options = vars(parser.parse_args())
    folders = {name: Path(tempfile.mkdtemp(prefix=f"tocsin-faults-{name}-")) for name in options.pop("database")}
    release = tempfile.TemporaryDirectory(prefix="tocsin-1.0-")
    try:
        options["old_source"] = unpack(RELEASE_1_0, Path(release.name)) if options.pop("mixed") else None
        broker = None if options.pop("no_broker") else server_url("rabbitmq")
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        parser.error(missing.msg)
    columns = {}
    with release, ProcessPoolExecutor(len(folders), multiprocessing.get_context("spawn")) as pool:
        going = {name: pool.submit(harness.run, name, path, broker=broker, **options) for name, path in folders.items()}
        for name, folder in folders.items():
            columns[name], violations = going[name].result()
            if violations:
                print(*violations[:20], f"{name}: the journal and the instances' log are in {folder}\n", sep="\n")
            else:
                shutil.rmtree(folder)
    print_table(columns)
    sys.exit(any(figures["violations"] for figures in columns.values()))


def print_table(columns):
    rows = [["", *columns], ["---", *["---:"] * len(columns)]]
    rows += [[name, *(f"{column[name]:,}" for column in columns.values())] for name in next(iter(columns.values()))]
    for row in rows:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
