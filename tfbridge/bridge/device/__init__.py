"""The pluggable device BRIDGE, on which variables and results stay from one call to the next."""
