"""The table of action values, and the strategies that select actions."""
