"""Which arguments of each task have ever been secret, so that no deploy reveals what is already stored."""

from collections.abc import Iterable

from tocsin._util.digests import digest
from tocsin._util.schemas import holds_secret
from tocsin._util.secrets import Path, secret_paths
from tocsin.model.rows import dumps, loads
from tocsin.store import named_locks
from tocsin.store.session import Session

PREFIX = "secrets:"


def remember(db: Session, schemas: Iterable[tuple[str, str]]) -> None:
    """Each is a task's name and a version of its schema."""
    for task, schema in sorted(each for each in schemas if holds_secret(each[1])):
        key, paths = PREFIX + digest(task), secret_paths(loads(schema, {}))
        known = _stored(db, key)
        if any(path not in known for path in paths):
            named_locks.lock(db, key)
            known = _stored(db, key)
            named_locks.put(db, key, dumps([task, known + [path for path in paths if path not in known]]))


def _stored(db: Session, key: str) -> list[Path]:
    return list(loads(named_locks.get(db, key), ["", []])[1])


def remembered(db: Session) -> dict[str, list[Path]]:
    return dict(loads(value, ["", []]) for value in named_locks.values(db, PREFIX))
