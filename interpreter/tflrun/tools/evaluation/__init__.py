"""`eval`: measures a classifier on a data set."""
