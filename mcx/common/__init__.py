"""Validation, labels, limits and results that every layer uses."""
