"""Turns what a user calls a model into one graph."""
