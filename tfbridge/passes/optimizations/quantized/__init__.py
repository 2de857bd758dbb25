"""Turns products of dequantised numbers into products of the eight or four bits that they were made from."""
