"""Scoring stored rankings against labels."""
