from tocsin import Continue, Retry, Scheduler, current

app = Scheduler("sqlite:///shop.db")
exported = []


@app.task(retry=Retry(attempts=2, delay=0))
def export(pages: int) -> None:
    run = current()
    for page in range(run.checkpoint or 0, pages):
        if page == 2 and run.attempt == 1:
            raise ConnectionError("the line dropped")
        exported.append(page)
        run.save(page + 1)


export.enqueue(4)
app.tick()
assert exported == [0, 1, 2, 3]

@app.task
def count_down(start: int) -> Continue | str:
    left = start if current().checkpoint is None else current().checkpoint
    return Continue(left - 1) if left else "lift-off"


count_down.enqueue(3)
assert app.tick()[0].result == "lift-off"

from sqlalchemy import text


@app.task
def credit(account: int, cents: int) -> None:
    run = current()
    if run.checkpoint != "credited":
        with run.transaction() as conn:
            conn.execute(text("CREATE TABLE IF NOT EXISTS ledger (account INTEGER, cents INTEGER)"))
            conn.execute(text("INSERT INTO ledger VALUES (:account, :cents)"), {"account": account, "cents": cents})
            run.save("credited")


credit.enqueue(7, 500)
assert app.tick()[0].checkpoint == "credited"

trail = []


@app.wrap
def session(run):
    trail.append(f"open for {run.task}")
    try:
        yield
    finally:
        trail.append("close")


count_down.enqueue(0)
app.tick()
assert trail == ["open for count_down", "close"]
