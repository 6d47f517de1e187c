"""Compiled loops. They take and return arrays, run on one thread and release the GIL."""
