"""Episodes and their columns."""
