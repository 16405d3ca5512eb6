"""Finite MDPs as arrays, and their solvers."""
