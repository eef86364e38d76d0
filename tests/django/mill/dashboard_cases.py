import io
import os
import re
from unittest import mock

from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import Client, TestCase

from mill.tasks import fill
from tocsin.django import app

ROOT = "/ops/tocsin/"
PLACES = ["", "jobs", "runs", "job?name=mill.count", "api/v1/jobs", "metrics", "healthz", "static/base.css"]


def client_of(name, *permissions, **flags):
    user = User.objects.create(username=name, **{"is_staff": True} | flags)
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="tocsin", codename__in=permissions))
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    return client


def statuses(client, **headers):
    return [client.get(ROOT + place, headers=headers).status_code for place in PLACES]


def token_in(response):
    return re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', response.text)[1]


class Dashboard(TestCase):
    def test_who_sees_it(self):
        closed = [302, 302, 302, 302, 401, 401, 401, 302]
        assert statuses(self.client) == statuses(client_of("left", "operate", is_active=False)) == closed
        assert self.client.get(ROOT + "jobs").url == f"/admin/login/?next={ROOT}jobs"
        nobody, reader = client_of("nobody"), client_of("reader", "view")
        assert {*statuses(nobody), *statuses(client_of("customer", "operate", is_staff=False))} == {403}
        assert set(statuses(reader)) == {200}
        assert "tocsin" not in nobody.get("/admin/").text
        assert "/admin/tocsin/dashboard/" in reader.get("/admin/").text
        assert reader.get("/admin/tocsin/dashboard/").url == ROOT
        with mock.patch.dict(os.environ, TOCSIN_WEB_TOKEN="opens-metrics"):
            assert statuses(self.client, authorization="Bearer opens-metrics") == [*closed[:5], 200, *closed[6:]]
            assert statuses(self.client, authorization="Bearer another") == closed
            assert self.client.get(ROOT + "?token=opens-metrics").status_code == 302

    def test_changes_need_an_operator_and_the_token(self):
        operator, reader, pause = (
            client_of("ada", "operate"),
            client_of("bob", "view"),
            ROOT + "job/pause?name=mill.count",
        )
        assert operator.post(pause).status_code == 403
        reader.get(ROOT)
        assert reader.post(pause, {"csrfmiddlewaretoken": reader.cookies["csrftoken"].value}).status_code == 403
        assert app.get_job("mill.count").state == "active"
        token = token_in(operator.get(ROOT + "job?name=mill.count"))
        assert operator.post(pause, {"csrfmiddlewaretoken": token})["Location"].startswith(ROOT + "job?")
        assert (app.get_job("mill.count").state, app.audit()[0].actor) == ("paused", "ada")
        operator.post(ROOT + "task?name=mill.fill", {"csrfmiddlewaretoken": token, **self.fields(operator)})
        [run] = app.runs(task="mill.fill")
        assert run.args == {"label": "crème"}
        cancel = f"{ROOT}api/v1/runs/{run.id}/cancel"
        assert operator.post(cancel, content_type="application/json").status_code == 403
        answer = operator.post(cancel, content_type="application/json", headers={"x-csrftoken": token})
        assert answer.json()["state"] == "cancelled"

    def fields(self, client):
        return {re.search(r'name="([^"]*label)"', client.get(ROOT + "task?name=mill.fill").text)[1]: "crème"}

    def test_each_form_that_posts_has_the_token_and_no_other(self):
        operator, run = client_of("ada", "operate"), fill.enqueue('<form method="post"></form>')
        for place in ("", "jobs", "runs", "instances", "job?name=mill.count", "task?name=mill.fill", f"runs/{run.id}"):
            page = operator.get(ROOT + place).text
            forms = re.findall(r"<form.*?</form>", page, re.DOTALL)
            assert [form for form in forms if ("post" in form.partition(">")[0]) != ("csrfmiddleware" in form)] == []
            assert "formmethod" not in page

    def test_the_model_troubles_no_command(self):
        call_command("dumpdata", "--all", stdout=io.StringIO())
        call_command("makemigrations", "tocsin", "--check", verbosity=0)
