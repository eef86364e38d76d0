from pathlib import Path

from tocsin import Scheduler

Path("tocsin.toml").write_text("""
[jobs.report]
schedule = "0 6 * * mon"
args = { days = 7 }
""")
app = Scheduler(config="tocsin.toml")


@app.job("@daily", args={"to": "sales", "days": 1})
def report(to: str, days: int) -> None: ...


assert app.get_job("report").args == {"to": "sales", "days": 7}
