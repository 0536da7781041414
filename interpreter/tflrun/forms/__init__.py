"""What a prepared operator computes, as plain data, for the compiled backend to lower.

A kernel may carry one form. The form holds the very constants that its NumPy function uses, so checks and
quantisation exist once. Its presence is an offer: the backend may still leave the operator to NumPy.
"""
