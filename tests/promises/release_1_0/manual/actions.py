from tocsin import Scheduler
from tocsin.actions import Shell

app = Scheduler("memory")
app.job("30 2 * * *", name="greet", timeout="1h")(Shell('echo "$WORD from $TOCSIN_JOB"', env={"WORD": "hello"}))

app.run_now("greet")
[run] = app.tick()
assert (run.output, run.exit_code) == ("hello from greet\n", 0)

from tocsin.actions import Http

sync = Http("https://shop.example.com/cron/sync", secret="whsec_c2VjcmV0IGtleQ==")
app.job("@hourly", name="sync", args={"batch": 500})(sync)

from fastapi import FastAPI

from tocsin.actions import RouteJobs

shop = Scheduler("memory")
api = FastAPI(lifespan=shop.lifespan)
routes = RouteJobs(shop, api)


@routes.cron("30 23 * * *", tz="Europe/Paris")
@api.post("/carts/sweep")
async def sweep_carts() -> dict[str, int]:
    return {"swept": 3}


shop.run_now("sweep_carts")
assert shop.tick()[0].result == {"swept": 3}

from tocsin.actions import Amqp

app.job("0 1 * * *", name="invoices", retry=20)(Amqp("amqp://rabbit.example.com/", routing_key="invoices"))
