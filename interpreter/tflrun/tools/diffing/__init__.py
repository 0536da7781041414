"""What changed between two models, without running either."""
