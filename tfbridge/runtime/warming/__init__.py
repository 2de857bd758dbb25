"""Builds the programs for a range of sizes ahead of need, and lets later processes find them."""
