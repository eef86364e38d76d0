"""The jobs of the files, laid over those of the code."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from tocsin._util.log import log
from tocsin.actions.notify import notifier
from tocsin.config.command_warnings import command_warnings
from tocsin.config.crontab import NO_MAIL, crontab_zone
from tocsin.config.document import Document, Entry, entries_of
from tocsin.config.job_table import JobTable, read_job
from tocsin.errors import BadInput, TocsinError, short_repr, unknown
from tocsin.handlers.arguments import args_text
from tocsin.handlers.handler import Handler
from tocsin.model.hosts import on_host
from tocsin.model.policy import LIMIT_OPTIONS, RUN_OPTIONS, read_names
from tocsin.model.settings import Settings
from tocsin.scheduler import each_host
from tocsin.scheduler.registry import Declaration, Registry
from tocsin.schedules import warnings_of

# Looking for the nearest of thousands of names is slow, so only the first few faults get a suggestion.
_SUGGESTIONS = 20
_ONE_HOST = 3  # the last stage


class _Checked(NamedTuple):
    entry: Entry
    task: Handler | None  # that of its command or URL
    job: Declaration


class Overlay:
    """`registry` is what is in force. The code's own is left alone, so that removing an override undoes it."""

    def __init__(
        self, code: Registry, documents: Sequence[Document], settings: Settings, earlier: "Overlay | None"
    ) -> None:
        self.registry = code.copy()
        self.registry.pools |= {name: limits for document in documents for name, limits in document.pools.items()}
        self.problems = [problem for document in documents for problem in document.problems]
        self.warnings = [warning for document in documents for warning in document.warnings]
        self.warnings = [text for text in self.warnings if not (settings.mail and text.endswith(NO_MAIL))]
        self.settings = settings
        self._suggested = 0
        self.good: dict[tuple[str, str], _Checked] = {}
        self._same_settings = earlier is not None and earlier.settings.given == settings.given
        for entry in sorted(entries_of(documents), key=_stage):
            if not self._is_for_another_host(entry):
                self._take(entry, earlier.good.get((entry.file, entry.name)) if earlier else None)
        doubted = {warning: job.name for job in self.registry.jobs.values() for warning in warnings_of(job.schedule)}
        self.warnings += [f"job {name!r}: {warning}" for warning, name in doubted.items()]
        self._warn_of_lost_alerts("the setting notify", settings.notify)
        for entry, _, _ in self.good.values():
            self._warn_of_lost_alerts(entry.place, read_names(entry.table.get("notify", ())))
            self._warn_of_unknown_names(entry)
            if entry.line is None and entry.table.get("mailto") and not settings.mail:
                self.warnings.append(f"{entry.place}: mailto needs the setting mail, so no mail is sent")
            doubts = command_warnings(entry.table, in_crontab=entry.line is not None)
            self.warnings += [f"{entry.place}: {doubt}" for doubt in doubts]
        each_host.rename(self.registry, [task.name for _, task, _ in self.good.values() if task], settings)

    def report(self, earlier: set[str]) -> set[str]:
        """Log the problems and warnings that are not among `earlier`, and return them all."""
        for say, messages in ((log.warning, self.warnings), (log.error, self.problems)):
            for message in messages:
                if message not in earlier:
                    say("%s", message)
        return {*self.warnings, *self.problems}

    def _is_for_another_host(self, entry: Entry) -> bool:
        name = self._shared_name(entry)
        return name != entry.name and on_host(name, self.settings.host_name) != entry.name

    def _shared_name(self, entry: Entry) -> str:
        """For an override of one host's job, `NAME@HOST`, the name under which that is declared."""
        job = self.registry.jobs.get(entry.name.rpartition("@")[0])
        is_per_host = job is not None and each_host.name_here(job.name, job.options, self.settings) != job.name
        return job.name if job and is_per_host and _stage(entry) == _ONE_HOST else entry.name

    def _take(self, entry: Entry, had: _Checked | None) -> None:
        try:
            self._put(had._replace(entry=entry) if had and self._still_holds(had, entry) else self._check(entry))
        except TocsinError as error:
            cause = str(error).removeprefix(f"job {entry.name!r}: ").removeprefix(f"task {entry.name!r}: ")
            self.problems.append(f"{entry.place}: {cause}")
            if had is not None:
                with suppress(TocsinError):
                    self._put(self._check(had.entry))
                    self.problems[-1] += "; the job stays as it was"

    def _still_holds(self, had: _Checked, entry: Entry) -> bool:
        """A reload checks only what may have changed. An action depends on nothing but the settings and a free name."""
        free = entry.name not in self.registry.jobs and entry.name not in self.registry.tasks
        has_pool = isinstance(entry.table, dict) and "pool" in entry.table
        return free and not has_pool and self._same_settings and had.task is not None and had.entry.table == entry.table

    def _put(self, checked: _Checked) -> None:
        self.registry.put(checked.task, checked.job)
        self.good[checked.entry.file, checked.entry.name] = checked

    def _check(self, entry: Entry) -> _Checked:
        table, name = read_job(entry.table), self.settings.sizes.name(self._shared_name(entry), "job name")
        if entry.line is not None and "tz" not in table.options:
            table.options["tz"] = self._crontab_zone
        if not self.settings.mail:
            table.options.pop("mailto", None)
        known = self.registry.jobs.get(name)
        task: Handler | None = None
        if table.action is None and table.task is None:
            job = self._overridden(name, known, table)
        elif known is not None or (table.action is not None and name in self.registry.tasks):
            advice = "choose another" if entry.line else "to override a job, leave out command, url and task"
            raise BadInput(f"the name {short_repr(name)} is taken by a {'job' if known else 'task'}: {advice}")
        elif table.schedule is None:
            raise BadInput("it has no schedule: give schedule, every or at")
        elif table.action is None:
            job = Declaration(name, table.task or "", table.schedule, table.args, table.options)
        else:
            task = Handler(table.action, name, {key: table.options[key] for key in table.options.keys() & RUN_OPTIONS})
            options = {key: value for key, value in table.options.items() if key not in LIMIT_OPTIONS}
            job = Declaration(name, name, table.schedule, table.args, options)
        each_host.check_needs(job, self.registry.jobs, self.settings)
        each_host.declared_here(job, self.settings).define(
            task or self.registry.tasks.get(job.task), self.settings.tz, self.settings.sizes
        )
        self.registry.check_pool_of(f"job {name!r}", table.options)
        for target in read_names(table.options.get("notify", ())):
            if "://" in target:
                notifier(target)
        return _Checked(entry, task, job)

    def _overridden(self, name: str, job: Declaration | None, table: JobTable) -> Declaration:
        if job is None:
            raise BadInput(
                f"with no command, url or task it overrides an {self._unknown('job', name, self.registry.jobs)}"
            )
        job = replace(job, options={**job.options, **table.options})
        if table.args is not None:
            job = replace(job, args=json.loads(args_text(job.task, job.args, self.settings.sizes)) | table.args)
        if job.schedule.tz:  # a schedule's own zone would outrank the file's, or go with the schedule
            options = {**job.options, "tz": table.options.get("tz", job.schedule.tz)}
            if "tz" in table.options or table.schedule is not None:
                job = replace(job, schedule=job.schedule._replace(tz=None), options=options)
        return job if table.schedule is None else replace(job, schedule=table.schedule)

    def _warn_of_unknown_names(self, entry: Entry) -> None:
        """Another program may have them, but more often they are misspelt."""
        for key, what, known in (("task", "task", self.registry.tasks), ("needs", "job", self.registry.jobs)):
            for name in read_names(entry.table.get(key, ())):
                if name not in known:
                    cause = self._unknown(what, name, known)
                    self.warnings.append(f"{entry.place}: unless another program has it, {cause}")

    def _warn_of_lost_alerts(self, place: str, targets: Sequence[str]) -> None:
        for target in targets:
            if "://" in target or target in self.registry.tasks:
                continue
            if "@" in target or "/" in target:  # a URL that lacks its start, and so not to be shown
                cause = "an address needs its scheme, as in mailto://…"
            else:
                cause = f"unless another program has it, {self._unknown('task', target, self.registry.tasks)}"
            self.warnings.append(f"{place}: alerts will reach nobody: {cause}")

    def _unknown(self, what: str, name: str, known: Mapping[str, object]) -> str:
        self._suggested += 1
        return unknown(what, name, known) if self._suggested <= _SUGGESTIONS else f"unknown {what} {short_repr(name)}"

    @cached_property
    def _crontab_zone(self) -> str:
        return crontab_zone(self.settings)


def _stage(entry: Entry) -> int:
    """Actions come first, since `task` may name one, and overrides last, with those for one host after the others."""
    keys = entry.table if isinstance(entry.table, dict) else ()
    return 0 if "command" in keys or "url" in keys else 1 if "task" in keys else _ONE_HOST if "@" in entry.name else 2
