"""The C shim, the C API, and every private name, C++ offset and patch of TensorFlow's and Keras's."""
