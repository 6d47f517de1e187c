"""Readers of arrays and tables in binary formats."""
