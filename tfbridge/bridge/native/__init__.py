"""Private names and patches of TensorFlow's and Keras's."""
