"""`run`: shows, saves and checks a model's outputs."""
