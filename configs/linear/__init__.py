"""The linear unit tests."""
