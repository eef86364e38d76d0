"""Runs a shell command."""

import errno
import os
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from tocsin._util.sizes import encode
from tocsin.actions.facts import run_facts
from tocsin.actions.output import Output
from tocsin.actions.process_group import ending, guarded
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.context import current, current_attempt
from tocsin.handlers.handler import ActionTraits, traits_of
from tocsin.handlers.signals import Fail

POLL_SECONDS = 0.05
TERM_SECONDS = 3.0
# Another user's command gets no more of this process's environment, which may hold its secrets.
_SHARED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ")


class Shell:
    """Runs `command` with `shell -c`. `env` adds to the environment, and `user` needs a scheduler run by root."""

    def __init__(
        self,
        command: str,
        env: Mapping[str, str | int] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        *,
        shell: str = "/bin/sh",
        stdin: str | None = None,
        user: str | None = None,
    ) -> None:
        if os.name != "posix":
            raise TocsinError("Shell needs process groups, which this system does not have")
        if not isinstance(env, Mapping | None):
            raise BadInput(f"bad env: give a dict of names and values, not a {type(env).__name__}")
        if not isinstance(stdin, str | None):
            raise BadInput(f"bad stdin: give text, not a {type(stdin).__name__}")
        self.command = _text(command, "command")
        self.env = dict(_variable(name, value) for name, value in (env or {}).items())
        self.cwd = None if cwd is None else _text(cwd, "cwd")
        self.shell = _text(shell, "shell")
        self.stdin = stdin
        self.user = None if user is None else _text(user, "user")

    def __repr__(self) -> str:
        return "Shell(…)"  # the command may hold a password

    def __call__(self, /, **args: Any) -> None:
        with ExitStack() as stack:
            process = self._start(stack, args)
            assert process.stdout is not None
            output = Output(process.stdout)
            finished = _follow(process, output)
            if not finished:
                for _ in ending(process, _patience()):
                    output.read(POLL_SECONDS)
            code = process.wait()
            current_attempt.get().report(output.finish(), code)
        if not finished:
            raise TocsinError("the command was stopped")
        if code:
            how = f"exited with code {code}" if code > 0 else f"was ended by signal {-code}"
            raise TocsinError(f"the command {how}")

    def _start(self, stack: ExitStack, args: Mapping[str, Any]) -> "subprocess.Popen[bytes]":
        inherited, identity = self._account()
        facts = run_facts() | {"args": encode(args)}
        variables = {f"TOCSIN_{name.upper()}": "" if value is None else str(value) for name, value in facts.items()}
        stdin: IO[bytes] | int = subprocess.DEVNULL
        if self.stdin is not None:
            stdin = stack.enter_context(TemporaryFile())  # noqa: SIM115
            stdin.write(os.fsencode(_as_utf8(self.stdin)))
            stdin.seek(0)
        variables = {"SHELL": self.shell} | self.env | variables
        env = inherited | {_as_utf8(name): _as_utf8(value) for name, value in variables.items()}
        cwd = self.cwd and Path(_as_utf8(self.cwd)).expanduser()
        arguments = [_as_utf8(self.shell), "-c", _as_utf8(self.command)]
        try:
            return stack.enter_context(guarded(arguments, stdin=stdin, env=env, cwd=cwd, **identity))
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise Fail("the command or its TOCSIN_ARGS is longer than this system can pass to a program") from None
            where = f": {short_repr(str(error.filename))}" if error.filename else ""
            raise TocsinError(f"the command could not start: {error.strerror}{where}") from None

    def _account(self) -> tuple[dict[str, str], dict[str, Any]]:
        """The environment to start from, and the options that switch to `user`."""
        import pwd

        try:
            account = pwd.getpwuid(os.geteuid()) if self.user is None else pwd.getpwnam(self.user)
        except KeyError:
            if self.user is None:  # a container may run under a bare number
                return dict(os.environ), {}
            raise Fail(f"there is no user {short_repr(self.user)} on this host") from None
        # Commands written for cron count on these, and a service manager or a container may set none of them.
        variables = {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "USER": account.pw_name}
        if account.pw_uid == os.geteuid():
            return variables | dict(os.environ), {}
        if os.geteuid() != 0:
            raise Fail(f"only root can run a command as {short_repr(self.user)}")
        variables |= {name: os.environ[name] for name in _SHARED_VARIABLES if name in os.environ}
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        return variables, {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


traits_of.register(Shell, lambda _: ActionTraits(wind_down=TERM_SECONDS + 1))


def _follow(process: "subprocess.Popen[bytes]", output: Output) -> bool:
    """As in cron, a command lasts until it has exited and its output has closed. False if it is to stop first."""
    run = current()
    while output.open or process.poll() is None:
        if run.cancelled:
            return False
        if output.open:
            output.read(POLL_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    return True


def _patience() -> float:
    """When the lease is running out, another instance is about to start the same run."""
    return POLL_SECONDS if getattr(current_attempt.get(), "stop_reason", None) == "lease" else TERM_SECONDS


def _as_utf8(text: str) -> str:
    """Text that reaches the system as the bytes that a file had, also under a locale that is not UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _text(value: object, what: str, *, may_be_blank: bool = False) -> str:
    """No message quotes the value, which may be secret."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise BadInput(f"bad {what}: give text, not a {type(value).__name__}")
    if "\0" in text:
        raise BadInput(f"bad {what}: it holds a NUL character")
    if not may_be_blank and not text.strip():
        raise BadInput(f"bad {what}: it is empty")
    return text


def _variable(name: object, value: object) -> tuple[str, str]:
    name = _text(name, "name in env")
    if "=" in name:
        raise BadInput(f"bad name in env {short_repr(name.partition('=')[0] + '=…')}: it holds a '='")
    return name, _text(
        str(value) if type(value) is int else value, f"value of {short_repr(name)} in env", may_be_blank=True
    )
