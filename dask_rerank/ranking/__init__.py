"""Solvers on the graph, and the methods that turn their solutions into rankings."""
