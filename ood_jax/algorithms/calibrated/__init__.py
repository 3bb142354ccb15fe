"""Calibrated DRO: the groups' risks, the rounds that level them, and the two theorems."""
