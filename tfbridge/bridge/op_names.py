"""The ops and the device that the bridge adds to TensorFlow."""

DEVICE = "BRIDGE"
ENCAPSULATE = "TfbridgeEncapsulate"
REFUSAL = "TfbridgeRefusal"
"""An op whose kernel cannot be made. It carries an error from the plugin to the graph's caller."""
