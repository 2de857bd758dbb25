"""Serves calls of many sizes with few programs, each of which takes a range of sizes."""
