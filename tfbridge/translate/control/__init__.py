"""Translates loops and branches, and the lists and optional values that pass through them."""
