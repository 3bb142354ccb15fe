"""Readers of arrays, images and prepared data sets. Each gives a `Dataset`."""
