"""Domain generalisation."""
