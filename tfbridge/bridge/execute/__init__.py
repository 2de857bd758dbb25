"""What runs when TensorFlow reaches an encapsulate node."""
