"""Looks up the names that a library does not promise to keep."""

import importlib.metadata
import pkgutil
from typing import Any

from tfbridge.errors import BackendError


def required(distribution: str, name: str) -> Any:
    """`name` is spelled module:attribute."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise BackendError(
            f"{distribution} {importlib.metadata.version(distribution)} lacks {name.replace(':', '.')}, "
            "which tfbridge needs. Install the versions that it has run with: "
            "pip install -c constraints.txt '.[cuda]'."
        ) from error
