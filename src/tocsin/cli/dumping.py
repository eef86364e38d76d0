"""`tocsin dump` and `tocsin restore`."""

import io
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import Annotated, TextIO

from typer import Argument

from tocsin._util.wording import counted
from tocsin.cli import options
from tocsin.cli.output import progress, say
from tocsin.cli.targets import for_store, runtime
from tocsin.errors import BadInput, short_repr

MOST_NAMED = 10


def dump(
    file: Annotated[str, Argument(metavar="[FILE]", help="Where to write. Default: standard output.")] = "-",
    store: options.Store = None,
    target: options.AppTarget = None,
) -> None:
    """Write a consistent copy of the whole store, with every namespace and its secrets, as JSON Lines."""
    from tocsin.ops import dumps

    database = runtime(for_store(store, None, target)).backend.store
    try:
        with _created(file) as out, _counting("Dumping") as tell:
            rows = dumps.dump(database, out.write, tell)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"cannot write {short_repr(file, 200)}: {error.strerror}") from None
    say(f"Dumped {counted(rows, 'row')} of {database.location.name}. The dump holds secrets in clear.", err=True)


def restore(
    file: Annotated[str, Argument(metavar="FILE", help="What `tocsin dump` wrote, or - for standard input.")],
    store: options.Store = None,
    target: options.AppTarget = None,
    actor: options.Actor = None,
) -> None:
    """Fill an empty store from a dump. It starts no run until `tocsin resume --all`."""
    from tocsin.ops import dumps

    app = for_store(store, None, target)
    runtime(app).configuration.creates_store = True
    database, settings = runtime(app).backend.store, runtime(app).settings
    by = settings.sizes.name(options.who(actor), "actor")
    try:
        with _opened(file) as source, _counting("Restoring") as tell:
            rows, namespaces = dumps.restore(database, source, tell, by)
    except (OSError, BadInput) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise BadInput(f"nothing was restored from {short_repr(file, 200)}: {cause}") from None
    say(f"Restored {counted(rows, 'row')} into {database.location.name}.")
    if namespaces:
        say("It is on hold, and starts no run. Once the store that it was copied from is out of use, lift that with:")
    # Without it, the command would resume the default store, which may be the one that was copied.
    where = f" --store {quote(database.location.name)}" if store or target else ""
    for name in namespaces[:MOST_NAMED]:
        say("  tocsin resume --all" + f" --namespace {quote(name)}" * (name != settings.namespace) + where)
    if len(namespaces) > MOST_NAMED:
        say(f"and likewise for {counted(len(namespaces) - MOST_NAMED, 'other namespace')}.")


@contextmanager
def _counting(doing: str) -> Iterator[Callable[[int, int], None]]:
    with progress(doing) as show:
        yield lambda done, total: show(f"{doing}: {done:,} of {total:,} rows")


def _opened(file: str) -> TextIO:
    if file == "-":
        return io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")
    return Path(file).open(encoding="utf-8-sig")


@contextmanager
def _created(file: str) -> Iterator[TextIO]:
    """For its owner only. An earlier dump is replaced only by a whole one."""
    if file == "-":
        with suppress(OSError, AttributeError):  # it may have no descriptor, or be another user's; Windows has no modes
            if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                os.fchmod(sys.stdout.fileno(), 0o600)
        yield sys.stdout
        sys.stdout.flush()
        return
    if (path := Path(file)).exists() and not path.is_file():  # a pipe or a device
        with path.open("w", encoding="utf-8") as out:
            yield out
        return
    _refuse_other_file(path := path.resolve())
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".tocsin-dump-")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="\n") as out:
            yield out
            out.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def _refuse_other_file(path: Path) -> None:
    """`tocsin dump tocsin.db` is an easy slip."""
    from tocsin.ops import dump_format

    if path.exists() and path.stat().st_size:
        with _opened(str(path)) as earlier:
            try:
                next(dump_format.read(earlier))
            except BadInput:
                raise BadInput(f"{path} exists and is no dump, so it was left alone: name another file") from None
