"""Exact tables of Gymnasium's toy-text environments."""
