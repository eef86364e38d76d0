"""For the tests' child processes, which would spend a third of their short lives collecting garbage."""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
