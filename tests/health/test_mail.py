"""A crontab's MAILTO, against a real SMTP server."""

from email import message_from_bytes, policy
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller

from tests.health.support import found
from tests.support import free_port

CRONTAB = """\
@reboot echo before any MAILTO
MAILTO="ada+cron@example.org, root"
@reboot printf '<b>caf\\303\\251  1</b>\\n'; echo oops >&2; exit 3
@reboot true
MAILTO=""
@reboot echo after an empty one
"""


class Inbox(list):
    refuses = False

    async def handle_DATA(self, server, session, envelope):
        if self.refuses:
            return "550 no"
        self.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"


@pytest.fixture
def inbox():
    server = Controller(inbox := Inbox(), hostname="127.0.0.1", port=free_port(), server_hostname="test")
    server.start()
    inbox.url = f"mailto://127.0.0.1:{server.port}?from=cron@example.com"
    yield inbox
    server.stop()


@pytest.mark.parametrize("imported", [False, True])
def test_output_is_mailed_as_by_cron(store, tocsin, inbox, imported):
    Path("crontab").write_text(CRONTAB)
    Path("jobs.toml").write_text(tocsin("import", "crontab").stdout)
    result = tocsin("run", "jobs.toml" if imported else "crontab", "--once", "--mail", inbox.url, "--host", "db1")
    assert "needs the setting mail" not in result.output
    assert [to for to, _ in inbox] == [["ada+cron@example.org"], ["root@example.com"]]
    mail = inbox[0][1]
    assert mail["Subject"].startswith("Cron <db1> printf-")
    assert (mail.get_content_type(), mail.get_content().splitlines()) == ("text/plain", ["<b>café  1</b>", "oops"])


@pytest.mark.parametrize(
    ("mailto", "has_server", "warning"),
    [("ada", False, "needs the setting mail"), ("-oQ ada", True, "no mail address")],
)
def test_the_jobs_run_and_a_warning_says_why_no_mail_is_sent(
    store, make_app, tocsin, inbox, mailto, has_server, warning
):
    Path("crontab").write_text(f"MAILTO={mailto}\n@reboot echo hello\n")
    assert warning in tocsin("run", "crontab", "--once", *["--mail", inbox.url] * has_server).output
    assert ([run.state for run in make_app().runs()], inbox) == (["succeeded"], [])


def test_mail_that_is_refused_is_a_problem_until_it_gets_through(make, clock, inbox):
    Path("jobs.toml").write_text('[jobs.hello]\ncommand = "echo hello"\nmailto = "ada@example.org"\n')
    app, inbox.refuses = make(config="jobs.toml", mail=inbox.url), True
    app.run_now("hello")
    for _ in range(5):
        clock.advance("2h")
        app.tick()
    assert found(app) == {"alert_undelivered": "tocsin.notify.mail"}
    inbox.refuses = False
    app.retry(app.runs(state="failed")[0])
    app.tick()
    assert (found(app), len(inbox)) == ({}, 1)
