"""Readers of users' files and arrays."""
