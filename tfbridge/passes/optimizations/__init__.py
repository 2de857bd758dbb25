"""The rewrites that plan on a whole graph, and their order."""
