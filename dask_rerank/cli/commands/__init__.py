"""The commands. Each one calls the Python interface and prints what it returns."""
