"""What `inspect` and `check` both start from: all that can be inferred of a model, however broken."""
