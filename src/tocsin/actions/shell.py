"""Runs a shell command."""

import errno
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from tocsin._util.sizes import encode
from tocsin.actions import shell_checks as checks
from tocsin.actions.facts import run_facts
from tocsin.actions.output import Output
from tocsin.actions.process_group import ending, guarded
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.context import current, current_attempt
from tocsin.handlers.handler import ActionTraits, traits_of
from tocsin.handlers.signals import Fail

POLL_SECONDS = 0.05
TERM_SECONDS = 3.0
# With `inherit_env=False`, or as another user, a command gets no more of this process's environment.
_SHARED_VARIABLES = ("PATH", "LANG", "LC_ALL", "TZ")


class Shell:
    """Runs `command` with `shell -c`, or a list as it is. `user` needs a scheduler run by root."""

    def __init__(
        self,
        command: str | Sequence[str | int | os.PathLike[str]],
        env: Mapping[str, str | int] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        *,
        shell: str = "/bin/sh",
        stdin: str | None = None,
        user: str | None = None,
        env_file: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
        inherit_env: bool = True,
        success_codes: Collection[int] = (0,),
        wait_for_output: bool = True,
    ) -> None:
        if os.name != "posix":
            raise TocsinError("Shell needs process groups, which this system does not have")
        if not isinstance(env, Mapping | None):
            raise BadInput(f"bad env: give a dict of names and values, not a {type(env).__name__}")
        if not isinstance(stdin, str | None):
            raise BadInput(f"bad stdin: give text, not a {type(stdin).__name__}")
        self.command = checks.command(command)
        self.env = dict(checks.variable(name, value) for name, value in (env or {}).items())
        self.cwd = None if cwd is None else checks.text(cwd, "cwd")
        self.shell = checks.text(shell, "shell")
        self.stdin = stdin
        self.user = None if user is None else checks.text(user, "user")
        self.env_file = checks.paths(env_file, "env_file")
        self.inherit_env = checks.flag(inherit_env, "inherit_env")
        self.success_codes = checks.exit_codes(success_codes)
        self.wait_for_output = checks.flag(wait_for_output, "wait_for_output")
        if self.shell != "/bin/sh" and not isinstance(self.command, str):
            raise BadInput("a command that is a list is run by no shell: write it as one text, or leave out shell")

    def __repr__(self) -> str:
        return "Shell(…)"  # the command may hold a password

    def __call__(self, /, **args: Any) -> None:
        with ExitStack() as stack:
            process = self._start(stack, args)
            assert process.stdout is not None
            output = Output(process.stdout)
            finished = _follow(process, output, self.wait_for_output)
            if not finished:
                for _ in ending(process, _patience()):
                    output.read(POLL_SECONDS)
            code = process.wait()
            current_attempt.get().report(output.finish(), code)
            if finished and output.open:
                _discard_the_rest(process.stdout)
        if not finished:
            raise TocsinError("the command was stopped")
        if code not in self.success_codes:
            how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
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
        from_files = self._from_files()
        current_attempt.get().secrets.add(from_files.values())
        variables = {"SHELL": self.shell} | from_files | self.env | variables
        env = inherited | {_as_utf8(name): _as_utf8(value) for name, value in variables.items()}
        cwd = self.cwd and Path(_as_utf8(self.cwd)).expanduser()
        words = (self.shell, "-c", self.command) if isinstance(self.command, str) else self.command
        arguments = [_as_utf8(word) for word in words]
        try:
            return stack.enter_context(guarded(arguments, stdin=stdin, env=env, cwd=cwd, **identity))
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise Fail("the command or its TOCSIN_ARGS is longer than this system can pass to a program") from None
            where = f": {short_repr(str(error.filename))}" if error.filename else ""
            raise TocsinError(f"the command could not start: {error.strerror}{where}") from None

    def _from_files(self) -> dict[str, str]:
        """Read for each attempt, so that a new password needs no restart."""
        if not self.env_file:
            return {}
        from tocsin.actions.env_file import read_env_file

        return {name: value for path in self.env_file for name, value in read_env_file(path).items()}

    def _account(self) -> tuple[dict[str, str], dict[str, Any]]:
        """The environment to start from, and the options that switch to `user`."""
        import pwd

        shared = {name: os.environ[name] for name in _SHARED_VARIABLES if name in os.environ}
        inherited = dict(os.environ) if self.inherit_env else shared
        try:
            account = pwd.getpwuid(os.geteuid()) if self.user is None else pwd.getpwnam(self.user)
        except KeyError:
            if self.user is None:  # a container may run under a bare number
                return inherited, {}
            raise Fail(f"there is no user {short_repr(self.user)} on this host") from None
        # Commands written for cron count on these, and a service manager or a container may set none of them.
        variables = {"HOME": account.pw_dir, "LOGNAME": account.pw_name, "USER": account.pw_name}
        if account.pw_uid == os.geteuid():
            return variables | inherited, {}
        if os.geteuid() != 0:
            raise Fail(f"only root can run a command as {short_repr(self.user)}")
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
        return variables | shared, {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}


traits_of.register(
    Shell,
    lambda one: ActionTraits(wind_down=TERM_SECONDS + 1, does=f"{one.shell} {one.user} {one.command} {one.stdin}"),
)


def _follow(process: "subprocess.Popen[bytes]", output: Output, wait_for_output: bool) -> bool:
    """Until the command has exited, and if asked until its output has closed too. False if it is to stop first."""
    run = current()
    while (output.open and wait_for_output) or process.poll() is None:
        if run.cancelled:
            return False
        if output.open:
            output.read(POLL_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
    if output.open:
        output.read(0)  # what it wrote last
    return True


def _discard_the_rest(pipe: IO[bytes]) -> None:
    """What a command left in the background would die of its next write if nobody read it, also once we have gone."""
    quiet, reader = subprocess.DEVNULL, "exec 3<&0; cat <&3 &"
    subprocess.run(
        ["/bin/sh", "-c", reader],
        stdin=pipe,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        start_new_session=True,
        check=False,
    )


def _patience() -> float:
    """When the lease is running out, another instance is about to start the same run."""
    return POLL_SECONDS if getattr(current_attempt.get(), "stop_reason", None) == "lease" else TERM_SECONDS


def _as_utf8(text: str) -> str:
    """Text that reaches the system as the bytes that a file had, also under a locale that is not UTF-8."""
    return os.fsdecode(text.encode(errors="surrogateescape"))
