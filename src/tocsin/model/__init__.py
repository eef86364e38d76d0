"""Plain values: stored rows, the records that calls return, definitions, options and settings."""
