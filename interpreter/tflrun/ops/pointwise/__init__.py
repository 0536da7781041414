"""The element-wise operators, reductions and normalisations that most networks use."""
