"""The ways in which a kernel can be run, and the choice among them."""
