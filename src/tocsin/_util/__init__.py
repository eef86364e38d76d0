"""Utilities that know nothing of scheduling."""
