import pytest

from tocsin import Fail

on_each_database = pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"])


def found(app):
    """The subject of each finding, by its code. Between ticks no instance is live, so that is left out."""
    health = app.health()
    return {each.code: each.subject for each in (*health.problems, *health.warnings) if each.code != "no_instance"}


def text_of(app, code):
    health = app.health()
    return "\n".join(each for each in (*health.problems, *health.warnings) if each.code == code)


class Flaky:
    """A handler that fails until it is mended."""

    is_mended = False

    def __call__(self):
        if not self.is_mended:
            raise Fail("no disk")
