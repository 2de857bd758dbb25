"""The ways in: the plugin and its switches, `function`, Sessions and `export`."""
