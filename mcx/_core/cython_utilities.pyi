"""Cython generates this module: see setup.py."""
