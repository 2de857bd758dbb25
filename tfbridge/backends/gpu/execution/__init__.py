"""Runs planned launches: their memory, their inputs and results, and their replay."""
