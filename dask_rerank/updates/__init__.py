"""Adding and removing items while keeping the partitions and most of the neighbour lists."""
