"""Hash tables, hashing and n-grams."""
