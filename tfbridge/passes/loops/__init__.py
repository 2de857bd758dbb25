"""What works on loops and branches: opening their graphs, counting turns, and moving work out of them."""
