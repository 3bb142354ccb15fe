"""Referential games."""
