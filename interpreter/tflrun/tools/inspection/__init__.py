"""`inspect`: describes a model, in the terminal or on a page, without running it."""
