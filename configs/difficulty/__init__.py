"""Task difficulty."""
