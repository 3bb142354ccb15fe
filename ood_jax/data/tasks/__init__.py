"""Generators, which turn a key or a few settings into data."""
