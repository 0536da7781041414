"""Element-wise operators, reductions and normalisations."""
