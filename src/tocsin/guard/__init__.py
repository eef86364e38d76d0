"""Scheduling for callers that are not trusted: they choose when, and never who, what else or how much."""
