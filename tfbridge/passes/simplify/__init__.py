"""The rewrites that are always worth it."""
