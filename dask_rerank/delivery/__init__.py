"""Stored results, given back: as files for other programs, on a terminal, and as a page."""
