"""Rewrites a float bundle so that its layers multiply int8, with ranges that are measured on examples."""
