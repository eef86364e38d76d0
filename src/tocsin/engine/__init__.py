"""A started scheduler. A run passes through the planner, the dispatcher, the runner and the recorder."""
