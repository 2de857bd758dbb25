"""What rewrites ask about a graph."""
