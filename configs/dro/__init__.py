"""Calibrated DRO."""
