"""A management command as a task."""

import io

from django.core.management import CommandError, call_command

from tocsin._util.sizes import is_name
from tocsin.actions.facts import KEPT_OUTPUT
from tocsin.errors import BadInput, TocsinError, short_repr
from tocsin.handlers.context import current_attempt


class Command:
    """Calls the command with these arguments and options, as `call_command` takes them. A run can add none."""

    def __init__(self, command: str, /, *args: object, **options: object) -> None:
        if not is_name(command) or " " in command:
            raise BadInput(f"bad command {short_repr(command)}: give its name, and then each argument by itself")
        self.command = self.__name__ = command
        self._args = args
        self._options = options

    def __repr__(self) -> str:
        return f"Command({self.command!r})"

    def __call__(self) -> None:
        if current_attempt.get(None) is None:
            call_command(self.command, *self._args, **self._options)
            return
        output, code = _Output(), 1
        try:
            call_command(self.command, *self._args, **{"stdout": output, "stderr": output, **self._options})
            code = 0
        except CommandError as error:
            code = error.returncode
            raise TocsinError(f"the command {self.command} failed: {error}") from None
        except SystemExit as end:
            code = end.code if isinstance(end.code, int) else int(end.code is not None)
            if code:
                raise TocsinError(f"the command {self.command} exited with {end.code}") from None
        finally:
            output.finish(code)


class _Output(io.TextIOBase):
    """Stars what is written, and passes it to the run's log and to `Run.output`."""

    def __init__(self) -> None:
        self._attempt = current_attempt.get()
        self._held_back = ""  # it may be the start of a secret
        self._tail = ""

    def write(self, text: str) -> int:
        starred, self._held_back = self._attempt.secrets.star_so_far(self._held_back + text)
        self._take(starred)
        return len(text)

    def finish(self, code: int) -> None:
        self._take(self._attempt.secrets.star(self._held_back))
        self._attempt.report(self._tail, code)

    def _take(self, text: str) -> None:
        if text:
            self._attempt.write_log(text, is_output=True)
            self._tail = (self._tail + text)[-KEPT_OUTPUT:]
