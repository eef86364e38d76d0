"""The parts of one crontab line that holds a job."""

import re
from hashlib import sha256
from typing import NamedTuple

from tocsin.config.job_table import REBOOT
from tocsin.config.programs import real_program
from tocsin.errors import BadInput, short_repr
from tocsin.schedules import Cron
from tocsin.schedules.cron_fields import DAY_OF_MONTH, DAY_OF_WEEK, HOUR, MINUTE, MONTH, Field

_FIELDS = (MINUTE, HOUR, DAY_OF_MONTH, MONTH, DAY_OF_WEEK)
_OPTIONS = re.compile(r"(?:-[nqs]+(?:\s++|$))*+")
_RANDOM = re.compile(r"(\w{0,9})~(\w{0,9})(?:/([1-9][0-9]?))?")
_TIME_FIELD = re.compile(
    r"(?:[0-9*?][0-9*/,-]*+|MON|TUE|WED|THU|FRI|SAT|SUN|(?i:(?:mon|sat|sun)[,-](?:fri|sat|sun)))\s"
)
# The sixth and seventh of supercronic's fields, which start with seconds: a weekday and a year.
_SEVEN_FIELDS = re.compile(
    r"(?:\S++\s++){5}(?i:[0-9*?/,#L-]|MON|TUE|WED|THU|FRI|SAT|SUN)++\s++(?:\*|[0-9]{4})[0-9,/-]*+(?:\s|$)"
)
_USER = re.compile(r"\w[\w.@-]{0,63}\$?")
_PERCENT = re.compile(r"\\.|%")
# What may come before the program: brackets, variables, a guard such as `cd x &&`, a wrapper or an interpreter.
# Only a word where the shell expects a program can be the stem, since an argument may be a secret.
_PROGRAM = re.compile(
    r"""(?:[({]\s*+
        | \w++=(?:[^\s'"`\\(){};&|]|"[^"`\\(]*+"|'[^']*+')*+\s++
        | (?:if\s++)?(?:cd|test|\[|command|sleep|source|\.)\s[^;&|'"`]*+(?:&&|\|\||;)\s*+(?:then\s++)?
        | (?:[\w/.-]*/)?(?:env|exec|nice|nohup|(?:ba)?sh|python[0-9.]*|php|node|perl|ruby)\s++(?=[\w/.~$])
    )*+(?:[\w/.~${}-]*/)?(\w[\w.+-]{0,39})(?![^\s;&|<>)])""",
    re.VERBOSE,
)


class CronLine(NamedTuple):
    name: str
    schedule: str
    user: str | None
    command: str
    stdin: str | None
    options: set[str]  # the letters of `-n` and its kin; a leading `-` is `q`
    runs: str | None  # the program behind a wrapper, where the name does not say
    is_named: bool = False  # by a comment above it


def read_line(text: str, zone: str | None, *, system: bool) -> CronLine:
    """No message quotes the command, which may hold a secret."""
    quiet, text = text.startswith("-"), text.removeprefix("-")
    if not re.match(r"[0-9*@~]|H[\s/(,]", text):
        raise BadInput("this is neither a job, which starts with its minute or an @word, nor NAME=value")
    times = 1 if text.startswith("@") else 7 if _SEVEN_FIELDS.match(text) else len(_FIELDS)
    *words, rest = text.split(maxsplit=times + system)
    options = _OPTIONS.match(rest)
    assert options is not None
    command, stdin = _split_input(rest[options.end() :])
    if len(words) < times + system or not command:
        start = {1: "an @word", 5: "five time fields", 7: "seven time fields"}[times]
        raise BadInput(f"a job needs {start}{', a user' * system} and a command")
    if text.lower().startswith("@every"):
        raise BadInput('cron has no @every: a TOML file takes every = "5m"')
    # All that tells this job from others, and nothing of where it stands.
    identity = [" ".join(words[:times]).lower(), *words[times:], zone or "", command, stdin or ""]
    digest = sha256("\0".join(identity).encode()).digest()
    schedule = _schedule(words[:times], digest)
    user = words[times] if system else None
    if times > 1 and _TIME_FIELD.match(f"{user} " if user else command):
        raise BadInput(
            "a crontab has five time fields and this line has more: give seven, with seconds first and * last"
        )
    if user and not _USER.fullmatch(user):
        raise BadInput("with --system, a user's name must come before the command")
    program = _PROGRAM.match(command[:500])
    stem, runs = program[1] if program else "job", real_program(command)
    name, runs = f"{stem}-{digest[:4].hex()}", None if runs == stem else runs
    return CronLine(name, schedule, user, command, stdin, set(options[0] + "q" * quiet) & set("nqs"), runs)


def _schedule(words: list[str], digest: bytes) -> str:
    if words[0].lower() == REBOOT:
        return REBOOT
    if len(words) == 7:
        Cron(expression := " ".join(words))
        return expression
    drawn = [
        ",".join(_draw(field, item, digest[4 * index : 4 * index + 4]) for item in word.split(","))
        if "~" in word[:1000]
        else word
        for index, (field, word) in enumerate(zip(_FIELDS, words, strict=False), 1)
    ]
    Cron(expression := " ".join(drawn))
    return expression


def _draw(field: Field, item: str, chance: bytes) -> str:
    """One value of `10~40`. It follows from the line, so that every instance and restart draws the same."""
    if not (match := _RANDOM.fullmatch(item.upper())):
        return item
    try:
        low = field.number(match[1]) if match[1] else field.low
        high = field.number(match[2]) if match[2] else field.high
    except ValueError as cause:
        raise BadInput(f"bad random range {short_repr(item)}: {cause}") from None
    if high < low:
        raise BadInput(f"bad random range {short_repr(item)}: it ends before it starts")
    first = low + int.from_bytes(chance) % min(high - low + 1, int(match[3] or 100))
    return f"{first}-{high}/{match[3]}" if match[3] else str(first)


def _split_input(text: str) -> tuple[str, str | None]:
    """What follows the first `%` is the command's input, in which each further one is a newline."""
    plain = _PERCENT.sub(lambda match: {"%": "\n", "\\%": "%"}.get(match[0], match[0]), text)
    command, _, stdin = plain.partition("\n")
    return command, stdin.removesuffix("\n") + "\n" if stdin else None
