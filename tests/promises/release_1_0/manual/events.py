from tocsin import Event, Retry, Scheduler

app = Scheduler("sqlite:///events.db")
heard = []


@app.on("run.*")
def note(event: Event) -> None:
    heard.append(event.name)


@app.task(retry=Retry(attempts=2, delay=0))
def call_bank() -> None:
    raise ConnectionError("no answer")


call_bank.enqueue()
app.tick()
assert heard == ["run.started", "run.retrying", "run.started", "run.failed"]
