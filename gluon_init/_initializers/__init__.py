"""The initializers: one scheme to a file, on one small base."""
