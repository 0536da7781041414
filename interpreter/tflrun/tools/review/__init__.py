"""Looks at a model without running it: `inspect_model` and `check_model`."""
