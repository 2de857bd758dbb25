"""What tests share. Only `oracle` needs TensorFlow."""
