"""Cuts a graph that has loops or branches into straight graphs, and says how they are run."""
