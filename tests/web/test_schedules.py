import pytest

KINDS = [
    ({"rrule": "FREQ=WEEKLY;INTERVAL=2", "start": "2027-01-05T09:00:00"}, "Every 2 weeks on Tuesday at 09:00"),
    ({"calendar": "Sat 10:00", "tz": "Asia/Tokyo"}, "At 10:00 on Saturday"),
    ({"cron": "0 0 12 ? * 2", "dialect": "quartz"}, "At 12:00 on Monday"),
    ({"any_of": [{"cron": "0 7 * * MON"}, {"every": "9h"}]}, "At 07:00 on Monday; and every 9 hours"),
]


@pytest.mark.parametrize(("schedule", "words"), KINDS)
def test_each_kind_over_the_api_and_on_the_pages(app, client, schedule, words):
    app.task(name="work")(lambda: None)
    policy = {"blackout": [{"start": "2099-12-24", "duration": "3d"}]}
    reply = client.post("/api/v1/jobs", json={"name": "new", "task": "work", "schedule": schedule, "policy": policy})
    assert (reply.status_code, reply.json().get("schedule")) == (201, schedule), reply.text
    page = client.get("/job", params={"name": "new"}).text
    assert words in page and words in client.get("/jobs").text
    assert "for 3 days, starting on 24 December 2099 at 00:00" in page
    assert client.get("/").status_code == 200
