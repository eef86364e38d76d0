"""Random sequences of calls, ticks and crashes on a manual clock, each compared with a simple model."""
