"""The statements that claim runs and record plain successes, tuned for each database."""
