"""The readers and writers that commands share."""
