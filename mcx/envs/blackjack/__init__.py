"""Blackjack environments."""
