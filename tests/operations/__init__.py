"""Rebuilds, faults, clusters and deployment. Each test starts what it needs."""
