"""The report: one offline page on stored results."""
