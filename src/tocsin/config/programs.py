"""The program that a command really runs, behind wrappers such as `flock` and `python -m`."""

import re
import shlex
from contextlib import suppress

# For each wrapper, what may stand between it and the program: options, then operands.
_WRAPPERS = {
    r"flock": r"(?:-[nxseouF]+ |-[nxse]*[wE] ?[\d.]+ |--[a-z-]+(?:[ =][\d.]+)? )*[^\s-]\S* (?:-c )?",
    r"timeout": r"(?:-[sk] ?\w+ |--[a-z-]+(?:=\w+)? )*[\d.]+[smhd]? ",
    r"nice|ionice": r"(?:-[cn]? ?-?\d+ |-t )*",
    r"sudo": r"(?:-[nEHi] |-u \S+ )*",
    r"python[\d.]*": r"(?:-[uBOIEs]+ )*(?:-m )?",
    r"(?:ba)?sh": r"(?:-[elxc]+ )*",
    r"uv|poetry|pipenv": r"run ",
    r"cd": r"\S+ (?:&&|;) ",
    r"env|exec|nohup|chronic|cronic|run-one|setsid|time|php|node|perl|ruby": "",
}
_WRAPPED = re.compile("|".join(rf"(?:\S*/)?(?:{name}) {rest}" for name, rest in _WRAPPERS.items()) + r"|\w+=\S* ")
_PROGRAM = re.compile(r"(?:[\w/.~${}-]*/)?(\w[\w.+-]{0,59})(?![^\s;&|<>)])")


def real_program(command: str) -> str | None:
    """None where that is not certain: a guess could put an argument, and so a secret, in the store."""
    text = " ".join(command[:500].split())
    # With quotes inside it, a word may go on past a blank.
    while (wrapper := _WRAPPED.match(text)) and not re.search(r"""['"`\\(]""", wrapper[0]):
        text = text[wrapper.end() :]
        if text.startswith(("'", '"')) and wrapper[0].endswith("c "):
            with suppress(ValueError):
                text = shlex.split(text)[0]
    program = None if wrapper else _PROGRAM.match(text)
    return (
        program[1]
        if program and not re.fullmatch("|".join([*_WRAPPERS, "if|test|command|sleep|source"]), program[1])
        else None
    )
