"""What a kernel computes, and the calls that a device can launch."""
