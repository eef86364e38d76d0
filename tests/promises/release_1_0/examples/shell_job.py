"""A nightly archive of the folder `data`. Run it with `tocsin run examples/shell_job.py`."""

from tocsin import Scheduler
from tocsin.actions import Shell

app = Scheduler(name="archives")

archive = Shell('mkdir -p "$FOLDER" && tar -czvf "archive-$TOCSIN_RUN_ID.tar.gz" "$FOLDER"', env={"FOLDER": "data"})
app.job("30 2 * * *", name="archive", timeout="1h")(archive)

if __name__ == "__main__":
    app.serve()
