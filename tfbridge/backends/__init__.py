"""The ways to run optimised IR."""
