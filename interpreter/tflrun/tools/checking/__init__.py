"""`check`: finds what is wrong with a model, without running it."""
