"""The `tfbridge` command. Each subcommand is a module, whose docstring is its help."""

from tfbridge.cli.dispatch import main

__all__ = ["main"]
