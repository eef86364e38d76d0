from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from tocsin import Scheduler
from tocsin.web import create_app

app = Scheduler("sqlite:///shop.db")
ROLES = {"ada": "operator", "bob": "reader"}


@app.job("0 2 * * *")
def reconcile() -> None: ...


def auth(request: Request) -> str | None:
    user = request.headers.get("x-user")  # stands for your own session or key check
    request.state.actor = user  # optional: the name in the audit trail
    return ROLES.get(user)


api = FastAPI(lifespan=app.lifespan)
api.mount("/scheduler", create_app(app, auth=auth))

ada = TestClient(api, headers={"X-User": "ada"})
assert ada.post("/scheduler/api/v1/jobs/reconcile/pause").json()["state"] == "paused"
assert app.audit("reconcile")[0].actor == "ada"
