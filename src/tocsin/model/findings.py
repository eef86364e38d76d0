"""The entries of `health().problems` and `health().warnings`."""

from typing import Self

from pydantic_core import core_schema


class Finding(str):
    """A sentence for people, with a stable `code` for programs, and the `subject` that it is about, if any."""

    code: str
    subject: str | None

    def __new__(cls, text: str, code: str = "", subject: str | None = None) -> Self:
        finding = super().__new__(cls, text)
        finding.code, finding.subject = code, subject
        return finding

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> core_schema.CoreSchema:
        return core_schema.str_schema()
