"""A signed call every hour, which goes on for as long as the server answers with X-Continuation.

SYNC_URL=http://127.0.0.1:8000/sync SYNC_SECRET=$(openssl rand -base64 32) tocsin run examples/http_job.py
"""

import os

from tocsin import Scheduler
from tocsin.actions import Http

app = Scheduler(name="sync")

sync = Http(os.environ.get("SYNC_URL", "http://127.0.0.1:8000/sync"), secret=os.environ.get("SYNC_SECRET"))
app.job("@hourly", name="sync", args={"batch": 500}, run_on_start=True)(sync)

if __name__ == "__main__":
    app.serve()
