"""A program written against a release keeps working in every later one."""

from tests.promises.interface import PROMISED, broken, promises


def test_the_public_interface_is_what_was_promised():
    promised, present = set(PROMISED.read_text().splitlines()), promises()
    assert broken(promised, present) == [], "these were promised to users, and have gone or changed"
    assert sorted(present - promised) == [], "make these private, or promise them: python -m tests.promises.interface"


def test_a_requirement_may_be_dropped_but_none_added():
    assert broken({"f requires a, b", "g requires a"}, {"f requires a", "g requires nothing"}) == []
    promised = {"f requires a", "g requires nothing", "h requires a", "i"}
    assert broken(promised, {"f requires a, b", "g requires a"}) == sorted(promised)
