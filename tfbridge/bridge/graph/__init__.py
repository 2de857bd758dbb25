"""TensorFlow's graphs as the bridge holds them, and what can be read from one."""
