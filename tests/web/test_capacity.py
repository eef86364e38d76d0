"""The pages of queues, pools and hosts."""

from threading import Event

from tests.support import wait_for
from tests.web.forms import form_of
from tests.web.shop import agreed, links, on_each_database, words


@on_each_database
def test_queues_pools_and_hosts_show_their_backlog_and_use(make_app, store, client):
    app = client.app.state.scheduler = make_app(host="web-1", slots=10, queues="mail:2,ocr:0,*")
    let_go = Event()
    app.pool("stripe", concurrency=1, rate="100/m")
    for name, options in [("send", {"queue": "mail"}), ("scan", {"queue": "ocr"}), ("charge", {"pool": "stripe"})]:
        app.task(lambda: let_go.wait(30), name=name, **options)
        app.enqueue_many(name, [{}] * 3)
    with app:
        try:
            wait_for(lambda: len(app.runs(state="running")) == 3)
            page = words(client.get("/queues"))
            for row in [
                "default active 2 · oldest",
                "1 of 10",
                "mail active 1 · oldest",
                "2 of 2",
                "ocr no worker 3 · oldest",
            ]:
                assert row in page
            assert "stripe 1 at once, 100 per 1m 2 1 of 1 charge Pause" in page
            assert "1 due run will wait. 2 runs under way will finish" in words(
                client.get("/pause?kind=queue&name=mail")
            )
            assert "web-1 live 0 3 of 10 Pause" in words(client.get("/instances"))
            client.post("/pause?kind=host&name=web-1")
            assert "draining 0 3 of 10 Resume" in words(client.get("/instances"))
            assert "is not gone" in words(client.post("/forget?host=web-1"), 409)
        finally:
            let_go.set()


def test_a_pause_shows_who_why_and_until_when(app, clock, client, client_as):
    app.task(lambda: None, name="<i>send", queue="<i>mail").enqueue()
    for path, kind, name in [("/queues", "queue", "<i>mail"), ("/tasks", "task", "<i>send")]:
        [form] = links(client.get(path), f"kind={kind}&amp;name=%3Ci")
        assert "'30'" in words(refused := client.post(form, data={"for": "30", "reason": "kept"}), 422)
        assert 'value="kept"' in refused.text
        page = client.post(form, data={"for": "4h", "reason": "<i>down"}, follow_redirects=True)
        assert "Paused now by web, resumes in 4h : <i>down" in words(page) and "<i>" not in page.text
        assert "It is paused already" in words(client.get(form)) and app.tick() == []
        assert "Resume" not in words(client_as("reader").get(path)) and client_as("reader").get(form).status_code == 403
        client.post("/resume", params={"kind": kind, "name": name})
    assert len(app.tick()) == 1


@on_each_database
def test_a_host_is_forgotten_after_a_count_of_its_jobs(make_app, clock, store, app, client):
    other = make_app(clock=clock, host="web-2")
    other.job("@daily", name="rotate", each_host=True)(lambda: None)
    other.tick()
    assert "web-2 down 1 0 Forget" in words(client.get("/instances"))
    question = client.post("/forget?host=web-2")
    assert "retires its 1 own job" in words(question) and app.get_job("rotate@web-2").state == "active"
    assert "web-2" not in words(client.post("/forget?host=web-2", data=agreed(question), follow_redirects=True))
    assert app.get_job("rotate@web-2").state == "retired"


def test_an_old_page_neither_lifts_nor_replaces_a_pause_that_it_did_not_show(app, client):
    pause = form_of(client, "/pause?kind=queue&name=mail", "Pause")
    app.pause(queue="mail", until="1h")
    resume = form_of(client, "/queues", "Resume")
    app.pause(queue="mail", actor="ada", reason="still down")
    for stale in (pause, resume):
        assert "was paused by ada: still down" in words(stale.send(), 409)
    assert "Resumed." in words(form_of(client, "/queues", "Resume").send())
    assert "Paused now" in words(pause.send())
