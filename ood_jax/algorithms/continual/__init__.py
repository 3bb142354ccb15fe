"""Learners that see a stream once, and can be asked at any moment."""
