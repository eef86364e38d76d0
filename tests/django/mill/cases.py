"""The project's own tests of its jobs, for `manage.py test`."""

import io
import json
import os
import sys
from datetime import timedelta
from unittest import mock

import django
from django.core import checks
from django.core.management import call_command
from django.db import connections, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone

from mill import jobs, tasks
from mill.models import Sack
from tocsin import BadArguments
from tocsin.django import app
from tocsin.testing import sandbox, simulate

if django.VERSION < (6,):
    from django_tasks import default_task_backend, exceptions, signals
else:
    from django.tasks import default_task_backend, exceptions, signals


def labels():
    return sorted(Sack.objects.values_list("label", flat=True))


class Jobs:
    def setUp(self):
        assert (app.runs(task="mill.fill"), labels()) == ([], []), "an earlier test has left something"

    def test_handlers_of_each_kind_see_the_tests_data(self):
        Sack.objects.create(label="mine")
        for task in (tasks.fill, tasks.fill_async, tasks.fill_in_child) * 3:
            task.enqueue(task.name)
        assert {run.state for run in app.tick()} == {"succeeded"}
        assert labels() == ["mill.fill"] * 3 + ["mill.fill_async"] * 3 + ["mill.fill_in_child"] * 3 + ["mine"]
        app.run_now(jobs.count)
        assert [run.result for run in app.tick()] == [10]

    def test_a_rollback_drops_the_run(self):
        with transaction.atomic():
            tasks.fill.enqueue("kept")
            with transaction.atomic():
                tasks.fill.enqueue("dropped")
                transaction.set_rollback(True)
        tasks.pass_on.enqueue("passed on", False)
        regretful = tasks.pass_on.enqueue("regretted", True)
        app.tick()
        assert labels() == ["kept", "passed on"]
        assert app.get_run(regretful).progress.done == 1

    def test_a_started_scheduler(self):
        with app:
            assert app.wait(tasks.fill.enqueue("live"), "30s").result == os.getpid()
            assert labels() == ["live"]


class Committed(Jobs, TransactionTestCase):
    pass


class RolledBack(Jobs, TestCase):
    def test_a_checkpoint_is_refused_inside_atomic(self):
        inside, outside = tasks.save.enqueue(True), tasks.save.enqueue(False)
        app.tick()
        assert "inside atomic()" in app.get_run(inside).reason
        assert (app.get_run(outside).state, app.get_run(outside).checkpoint) == ("succeeded", 2)

    def test_steps_and_providers_see_the_tests_data_but_no_step_runs_inside_atomic(self):
        inside = tasks.in_steps.enqueue(True)
        tasks.in_steps.enqueue(False)
        app.tick()
        assert (labels(), app.get_run(inside).state) == (["step"], "failed")
        assert "inside atomic()" in app.get_run(inside).reason
        tasks.in_steps_async.enqueue()
        assert ([run.result for run in app.tick()], labels()) == ([1], ["awaited step", "step"])

    def test_steps_that_are_gathered_keep_their_transactions_apart(self):
        run = tasks.in_steps_at_once.enqueue()
        app.tick()
        assert [each.state for each in app.steps(run)] == ["failed", "succeeded", "succeeded"]
        assert labels() == ["first", "second"]

    def test_a_sandbox_sees_the_tests_data_in_the_projects_zone(self):
        Sack.objects.create(label="mine")
        [run] = simulate(app, "1d", start="2027-01-04T00:00Z")
        assert (run.job, run.result, run.scheduled_for.isoformat()) == ("mill.count", 1, "2027-01-04T01:00:00+00:00")

    async def test_from_a_coroutine(self):
        await tasks.fill_async.enqueue.aio("awaited")
        await app.tick.aio()
        assert await Sack.objects.acount() == 1

    def test_a_management_command(self):
        jobs.weigh.enqueue()
        [failed] = app.tick()
        assert (failed.state, failed.exit_code, failed.output) == ("failed", 3, "0 sacks\n")
        assert "too few" in failed.reason
        Sack.objects.create(label="mine")
        jobs.weigh.enqueue()
        [run] = app.tick()
        assert (run.task, run.state, run.exit_code) == ("weigh", "succeeded", 0)
        assert "1 sacks" in "".join(app.logs(run.id))
        with self.assertRaises(BadArguments):
            app.enqueue("weigh", {"least": 0})

    def test_the_commands_use_the_test_database(self):
        run, printed = tasks.fill.enqueue("listed"), io.StringIO()
        call_command("tocsin", "runs", "--json", "--task", "mill.fill", stdout=printed)
        assert [each["id"] for each in json.loads(printed.getvalue())] == [run.id]


class WithoutDatabase(SimpleTestCase):
    def test_the_store_is_as_closed_as_the_orm(self):
        with self.assertRaisesMessage(AssertionError, "not allowed in SimpleTestCase"):
            tasks.fill.enqueue("real")
        with sandbox(app):
            assert tasks.fill.enqueue("in memory").state == "pending"


class Checks(SimpleTestCase):
    def test_mysql_is_asked_for_read_committed(self):
        for level, expected in ("repeatable read", ["tocsin.W002"]), ("READ COMMITTED", []):
            with (
                mock.patch.object(connections["default"], "vendor", "mysql"),
                mock.patch.dict(connections["default"].settings_dict["OPTIONS"], isolation_level=level),
            ):
                assert [each.id for each in checks.run_checks() if each.id.startswith("tocsin")] == expected


class DjangosTasks(TestCase):
    def test_a_result_from_ready_to_successful(self):
        heard = []
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(listener := lambda task_result, **_: heard.append(task_result.status), weak=False)
            self.addCleanup(signal.disconnect, listener)
        result = tasks.add.enqueue(1, b=2)
        assert (result.status, result.args, result.kwargs, result.attempts) == ("READY", [1], {"b": 2}, 0)
        assert (result.started_at, result.finished_at, result.backend) == (None, None, "default")
        with self.assertRaisesMessage(ValueError, "not finished"):
            _ = result.return_value
        assert [run.task for run in app.tick()] == ["mill.add"]
        result.refresh()
        assert (result.status, result.return_value, result.attempts, result.errors) == ("SUCCESSFUL", 3, 1, [])
        assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
        assert tasks.add.get_result(result.id) == result
        assert heard == ["READY", "RUNNING", "SUCCESSFUL"]

    def test_context_priority_queue_and_deferral(self):
        later = timezone.now() + timedelta(hours=1)
        deferred = tasks.add.using(run_after=later, priority=-3, queue_name="mail").enqueue(1)
        result = tasks.introspect.enqueue()
        assert [run.result for run in app.tick()] == [[1, result.id, "RUNNING"]]
        found, run = tasks.add.get_result(deferred.id), app.get_run(deferred.id)
        assert (found.status, found.task, run.due_at, run.queue) == ("READY", deferred.task, later, "mail")
        results = [tasks.add.using(priority=priority).enqueue(priority) for priority in range(-10, 11)]
        assert {run.result for run in app.tick()[:10]} == set(range(1, 11))
        assert results[0].task.priority == -10

    def test_a_wait_is_no_attempt(self):
        with sandbox(app):
            result = tasks.introspect.enqueue(sleeps=True)
            simulate(app, "2m")
            result.refresh()
        assert (result.return_value[0], result.attempts) == (1, 1)

    async def test_async(self):
        result = await tasks.label_async.aenqueue("flour")
        await app.tick.aio()
        await result.arefresh()
        assert result.return_value == ["flour", 1]

    def test_errors(self):
        raised = {"chain": "mill.models.Sack.DoesNotExist", "group": "builtins.ExceptionGroup"}
        for how, path in (raised | {"value": "builtins.TypeError"}).items():
            result = tasks.stumble.enqueue(how)
            with self.assertLogs(level="ERROR"):
                app.tick()
            result.refresh()
            [error] = result.errors
            assert (result.status, error.exception_class_path) == ("FAILED", path), error
            assert "Traceback" in error.traceback
        assert error.exception_class is TypeError
        cancelled = tasks.add.enqueue(1)
        app.cancel(cancelled.id)
        cancelled.refresh()
        assert cancelled.status == "FAILED" and "cancelled" in cancelled.errors[0].traceback

    def test_a_stored_path_is_never_imported(self):
        run = app.enqueue("tabnanny.check", {"args": ["."], "kwargs": {}})
        assert (app.tick(), app.get_run(run).state) == ([], "pending")
        with self.assertRaises(exceptions.TaskResultDoesNotExist):
            default_task_backend.get_result(str(run.id))
        assert "tabnanny" not in sys.modules

    def test_refusals(self):
        with self.assertRaises(TypeError):
            tasks.add.enqueue(timezone.now())
        with self.assertRaisesMessage(Exception, "is not valid for backend"):
            tasks.add.using(queue_name="other")
        for missing in ("987654321", "nonsense", str(tasks.fill.enqueue("of Tocsin's own").id)):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                default_task_backend.get_result(missing)
        with self.assertRaises(exceptions.TaskResultMismatch):
            tasks.stumble.get_result(tasks.add.enqueue(1).id)
