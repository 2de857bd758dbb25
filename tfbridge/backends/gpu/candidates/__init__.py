"""The ways in which a kernel can be run."""
