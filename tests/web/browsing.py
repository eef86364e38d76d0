"""What a person does in a browser."""

from contextlib import suppress

import pytest
from playwright.sync_api import expect


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).first.click()


def shows(page, text):
    expect(page.locator("main")).to_contain_text(text)


def refreshes_until(page, text):
    """The page's own timer is wound forward, rather than waited for."""
    for _ in range(30):
        page.clock.fast_forward(5000)
        with suppress(AssertionError):
            return expect(page.locator("body")).to_contain_text(text, timeout=2000)
    return pytest.fail(f"the page never showed {text!r}")
