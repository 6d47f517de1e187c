"""Scoring rankings against ground truth."""
