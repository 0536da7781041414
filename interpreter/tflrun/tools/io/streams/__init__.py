"""Long files, read a piece at a time: recordings, and stacks of rows."""
