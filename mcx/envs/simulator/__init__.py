"""Simulators in Numba or C."""
