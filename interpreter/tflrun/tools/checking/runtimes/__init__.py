"""What other runtimes accept: one module for each."""
