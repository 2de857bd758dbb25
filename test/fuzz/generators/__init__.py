"""How to draw each op: one function per op or group of ops, a file per family."""
