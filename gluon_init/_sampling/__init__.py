"""Fill NumPy arrays in place with random values that depend only on a key."""
