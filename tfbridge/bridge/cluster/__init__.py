"""Chooses the clusters of a graph, and puts one encapsulate node in the place of each."""
