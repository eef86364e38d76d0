"""What a handler and its author meet: tasks, arguments, `current()`, signals and state machines."""
