"""Cuts a graph into pieces that run at different times."""
