from tocsin import Limits, Refused, Scheduler, current
from tocsin.testing import ManualClock

clock = ManualClock("2027-01-05T07:00:00Z")
app = Scheduler("memory", clock=clock)


@app.task
def remind(note: str) -> str:
    """Send the user a reminder."""
    return f"to {current().principal} in chat {current().context['chat']}: {note}"


agent = app.caller(principal="user-42", context={"chat": 7}, tz="Europe/Paris", limits=Limits(tasks=["remind"]))

job = agent.create_job(task="remind", schedule={"at": "2027-01-05T09:00"}, args={"note": "Call back"}, key="call")
clock.advance("1h")
app.tick()
assert agent.runs(job.name)[0].result == "to user-42 in chat 7: Call back"

daily = agent.create_job(task="remind", schedule={"cron": "0 8 * * mon-fri"}, args={"note": "Stand-up"})
assert daily.state == "pending_approval"
assert app.approve(daily.name, actor="on-call", ttl="30d").state == "active"

try:
    agent.create_job(task="remind", schedule={"every": "1m"}, args={"note": "Nag"})
except Refused as refusal:
    assert refusal.code == "too_frequent"
    assert 'as in {"every": "5m"}' in str(refusal)

from tocsin.web import create_app

users = {"Bearer token-of-ada": "ada"}  # stands for your own authentication


def auth(request):
    user = users.get(request.headers.get("authorization"))
    return app.caller(principal=user, context={"chat": 7}, limits=Limits(tasks=["remind"])) if user else None


web = create_app(app, auth=auth)

from tocsin import Pause

credit = {"user-42": 0}


def check_credit(job, run):
    principal = current().principal
    if principal and credit[principal] <= 0:
        return Pause("out of credit")
    return None


app = Scheduler("memory", clock=clock, authorize_run=check_credit)
