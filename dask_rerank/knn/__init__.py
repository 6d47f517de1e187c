"""From features or a matrix to each item's list of nearest neighbours."""
