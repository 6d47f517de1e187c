"""From a 3D model to a histogram of visual words: BF-DSIFT (Furuya and Ohbuchi, 2009)."""
