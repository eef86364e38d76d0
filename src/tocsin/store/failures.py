"""A driver's errors, in our words."""

from sqlalchemy.exc import DBAPIError

from tocsin.errors import StoreError
from tocsin.store.location import Location

MAX_LOST_INSERTS = 20


def cause_of(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig is not None else error


def is_lost_insert(error: BaseException) -> bool:
    """Another transaction inserted the same name or key first, so that the next try finds its row."""
    return any(kind.__name__ == "IntegrityError" for kind in (*type(error).__mro__, *type(cause_of(error)).__mro__))


def is_outage(location: Location, error: BaseException) -> bool:
    """Whether the store was away or took no writes, and did not refuse what it was given, as a constraint does."""
    if not isinstance(error, StoreError):
        return isinstance(error, DBAPIError) and location.dialect.is_read_only(cause_of(error))
    cause = cause_of(error.__context__ or error)
    kinds = {kind.__name__ for kind in type(cause).__mro__}
    return bool(kinds & {"OperationalError", "InterfaceError"}) or location.dialect.is_read_only(cause)


def is_transient(location: Location, error: BaseException) -> bool:
    """Whether the store's own state is the cause, so that the same write will pass once that is mended."""
    cause, dialect = cause_of(error.__context__ or error), location.dialect
    return dialect.lacks_resources(cause) or dialect.is_contention(cause) or dialect.is_read_only(cause)


def failure(location: Location, error: BaseException, advice: str = "") -> StoreError:
    """Without the detail, in which PostgreSQL quotes the row."""
    cause = " ".join(location.scrub(str(cause_of(error))).partition("\nDETAIL")[0].split())[:500]
    return StoreError(f"the store {location.name} failed: {cause}" + (f". {advice}" if advice else ""))
