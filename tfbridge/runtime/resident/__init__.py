"""The half of the device BRIDGE that needs no TensorFlow: its memory, and the C callbacks that reach it."""
