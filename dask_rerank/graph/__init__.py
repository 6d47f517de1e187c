"""From neighbour lists to the symmetric, normalised sparse graph."""
