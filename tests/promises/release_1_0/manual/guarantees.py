from sqlalchemy import text

from tocsin import Scheduler, current

app = Scheduler()


@app.task
def credit(account: str, cents: int) -> None:
    if current().checkpoint != "credited":
        with current().transaction() as conn:
            conn.execute(text("CREATE TABLE IF NOT EXISTS credits (account TEXT, cents INTEGER)"))
            conn.execute(text("INSERT INTO credits VALUES (:account, :cents)"), {"account": account, "cents": cents})
            current().save("credited")  # commits with the row, or not at all


credit.enqueue("ada", 500)
assert [run.state for run in app.tick()] == ["succeeded"]
