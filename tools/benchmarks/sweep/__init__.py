"""Cases drawn at random from every family of ops, to find where tfbridge is slow."""
