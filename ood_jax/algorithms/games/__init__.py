"""Referential games: their channels, their rollout, and populations that learn them."""
