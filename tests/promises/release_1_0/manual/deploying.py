from fastapi import FastAPI

from tocsin import Scheduler

app = Scheduler()
api = FastAPI(lifespan=app.lifespan)
