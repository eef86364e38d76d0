"""A crontab, read as cron reads it."""

import os
import re
from typing import Any

from tocsin._util.sizes import is_name
from tocsin._util.times import parse_zone
from tocsin.config.cron_line import CronLine, read_line
from tocsin.config.document import BadLine, Document, Entry, at_line
from tocsin.config.job_table import REBOOT
from tocsin.errors import BadInput, TooLarge, short_repr
from tocsin.model.alerting import read_addresses
from tocsin.model.settings import Settings

MAX_BAD_LINES = 10_000
MAX_VARIABLES = 1000

_AS_IN_CRON = {"retry": 1, "recover": False, "wait_for_output": False}
_VARIABLE = re.compile(r"""(?:"([^"=]++)"|'([^'=]++)'|([^\s="']++))\s*+=\s*+(.*)""")
_NAME = re.compile(r"(?i)#++\s*+tocsin[-_]name\s*+[:=]\s*+(.*)")
_EXPORT = re.compile(r"export\s++\w++=")
_UNDECODED = re.compile("[\udc80-\udcff]")
NO_MAIL = (
    "MAILTO needs the setting mail, as in --mail mailto://…, or no mail is sent: "
    "--notify sends alerts about failures, and `tocsin show JOB` has the output"
)
_UNHONOURED = {"MAILFROM": "the sender is the from= of the setting mail"}
_UNHONOURED |= dict.fromkeys(("CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"), "mail is always plain text in UTF-8")
_UNHONOURED_OPTIONS = {
    "n": "-n is not honoured: to hear only of failures, leave out MAILTO and give --notify",
    "q": "a leading - or -q is not honoured, so the job is logged like any other: --log-level warning logs less",
}


def parse_crontab(text: str, file: str, *, system: bool = False) -> Document:
    reader = _Reader(file, system)
    for number, line in enumerate(text.split("\n"), 1):
        if name := _NAME.fullmatch(line := line.strip()):
            reader.name_next(number, name[1])
        elif line and not line.startswith("#"):
            reader.read(number, line)
    reader.name_next(0, None)
    return reader.document


def crontab_zone(settings: Settings) -> str:
    """The zone of lines that no CRON_TZ stands above: the `tz` setting if anything gives it, else the host's."""
    if "tz" in settings.model_fields_set:
        return settings.tz
    from tzlocal import get_localzone_name

    try:
        return parse_zone(get_localzone_name() or "UTC").key
    except (LookupError, ValueError, OSError) as error:
        raise BadInput(f"this host's time zone cannot be told, so give --tz or CRON_TZ: {error}") from None


class _Reader:
    """A variable applies to the lines below it."""

    def __init__(self, file: str, system: bool) -> None:
        self.document = Document(file)
        self._system = system
        self._line = 0
        self._env: dict[str, str] = {}
        self._zone: str | None = None
        self._bad_zone_at: int | None = None
        self._delay = 0
        self._mailto: list[str] = []
        self._warned: set[str] = set()
        self._next_name: tuple[int, str] | None = None
        self._named_at: dict[str, int] = {}

    def name_next(self, number: int, name: str | None) -> None:
        if self._next_name:
            self._line, unused = self._next_name
            self._warn(f"the name {short_repr(unused)} has no job below it")
        self._next_name = None if name is None else (number, _unquoted(name))

    def read(self, number: int, text: str) -> None:
        self._line = number
        try:
            if _UNDECODED.search(text):
                raise BadInput("this line is not UTF-8 text: save the file as UTF-8")
            if variable := _VARIABLE.fullmatch(text):
                self._set(variable[1] or variable[2] or variable[3], _unquoted(variable[4]))
            elif _EXPORT.match(text):
                raise BadInput("a crontab has no `export`: write NAME=value")
            else:
                given, self._next_name = self._next_name, None
                line = read_line(text, self._zone, system=self._system)
                self._add(self._named(line, *given) if given else line, text)
        except BadInput as error:
            self.document.bad_lines.append(BadLine(number, text, str(error)))
            if len(self.document.bad_lines) > MAX_BAD_LINES:
                first = self.document.bad_lines[0]
                raise TooLarge(
                    f"{self.document.file} has over {MAX_BAD_LINES:,} bad lines, from line {first.line}: {first.cause}"
                ) from None

    def _named(self, line: CronLine, number: int, name: str) -> CronLine:
        if not is_name(name) or _UNDECODED.search(name):
            raise BadInput(f"tocsin-name on line {number} needs a name, in plain UTF-8 text")
        if self._named_at.setdefault(name, number) != number:
            raise BadInput(f"the name {short_repr(name)} is already given on line {self._named_at[name]}")
        return line._replace(name=name, is_named=True)

    def _set(self, name: str, value: str) -> None:
        if name == "CRON_TZ":
            self._bad_zone_at = self._line
            self._zone = parse_zone(value).key if value else None
            self._bad_zone_at = None
        elif name == "RANDOM_DELAY":
            if not re.fullmatch(r"[0-9]{0,4}", value):
                raise BadInput(f"bad RANDOM_DELAY {short_repr(value)}: give a number of minutes")
            self._delay = int(value or 0)
        elif name == "LOGNAME":
            self._warn("LOGNAME cannot be set, as in cron: write LOGNAME=… before the command")
        elif name not in self._env and len(self._env) == MAX_VARIABLES:
            raise TooLarge(f"a crontab may set {MAX_VARIABLES:,} variables, and this is one more")
        else:
            if name == "MAILTO":
                self._set_mailto(value)
            if value and name in _UNHONOURED:
                self._warn(f"{name} is not honoured, as {_UNHONOURED[name]}")
            self._env = self._env | {name: value}

    def _set_mailto(self, value: str) -> None:
        """A bad address costs the mail, not the jobs."""
        try:
            self._mailto = [*read_addresses(value)]
        except BadInput as error:
            self._mailto = []
            self._warn(f"MAILTO is not honoured, as {error}")
        if self._mailto:
            self._warn(NO_MAIL)

    def _add(self, line: CronLine, text: str) -> None:
        if self._bad_zone_at and line.schedule != REBOOT:
            raise BadInput(f"its time is unknown, because CRON_TZ on line {self._bad_zone_at} is bad")
        table: dict[str, Any] = {
            "schedule": line.schedule,
            "tz": self._zone,
            "jitter": self._delay and line.schedule != REBOOT and f"{self._delay}m",
            "command": line.command,
            "stdin": line.stdin,
            "user": line.user,
            "shell": self._env.get("SHELL"),
            "cwd": self._env.get("HOME") or f"~{line.user or ''}",
            "env": self._env,
            "metadata": line.runs and {"runs": line.runs},
            "mailto": self._mailto,
        }
        table = {key: value for key, value in table.items() if value} | _AS_IN_CRON
        self.document.entries.append(Entry(line.name, table, self.document.file, self._line, text, line.is_named))
        for option in sorted(line.options & _UNHONOURED_OPTIONS.keys()):
            self._warn(_UNHONOURED_OPTIONS[option])
        if line.stdin and line.command.rstrip("\"'").endswith("+"):
            self._warn("the command ends at its first %, as in cron: write \\% for a percent sign")
        if not self._system and re.match(r"root\s", line.command):
            self._warn("'root' is taken for the command: if this crontab has a user column, give --system")
        if line.user and (obstacle := _why_not_as(line.user)):
            self._warn(f"the jobs of the user {short_repr(line.user)} will fail here: {obstacle}")

    def _warn(self, message: str) -> None:
        """Once for each file."""
        if message not in self._warned:
            self._warned.add(message)
            self.document.warnings.append(f"{at_line(self.document.file, self._line)}: {message}")


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def _why_not_as(user: str) -> str | None:
    try:
        import pwd
    except ImportError:
        return "commands run only on a POSIX system"
    try:
        uid = pwd.getpwnam(user).pw_uid
    except KeyError:
        return "this host has no such user"
    return None if os.geteuid() in (0, uid) else "only root can run commands as another user"
