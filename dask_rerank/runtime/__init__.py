"""Running tasks: schedulers, memory, progress and resuming."""
