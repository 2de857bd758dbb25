"""What runs rewrites and copies graphs."""
