"""Says how the bridge would run a model."""
