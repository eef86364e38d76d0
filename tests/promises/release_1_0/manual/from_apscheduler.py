from tocsin import Cron, Once, Scheduler

app = Scheduler("sqlite:///jobs.db")


@app.job(Cron.at(day_of_week="mon", hour=7), args={"team": "sales"}, tz="Europe/Paris")
def report(team: str) -> None: ...


app.start()
app.add_job("audit", report, Once("2100-01-05T09:00"), {"team": "finance"})  # at run time
app.stop()
