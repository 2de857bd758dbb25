"""The name scopes that mark a `tfbridge.function`'s graph and say which options it has."""

import hashlib
import re
from collections.abc import Iterable

from tfbridge.runtime.options import Options

PREFIX = "tfbridge_scope_"
BARRIER = "api_implements"
"""The runtime does not inline a function with this attribute, while freezing and TFLite do. TFLite cannot
convert one marked `_noinline`. Grappler takes functions that share a value for equivalent."""

_SCOPE = re.compile(PREFIX + "[0-9a-f]{8}")
_WRAPPING = re.compile(_SCOPE.pattern + r"(_\d+)?/((Stateful)?PartitionedCall(_\d+)?/)?")
_options_by_scope: dict[str, Options] = {}


def scope_for(options: Options) -> str:
    """A name scope. Any graph with a node in it is bridged with these options."""
    scope = PREFIX + hashlib.sha256(repr(options).encode()).hexdigest()[:8]
    _options_by_scope[scope] = options
    return scope


def options_of(node_names: Iterable[str]) -> Options | None:
    """The options of the `tfbridge.function` that these nodes belong to, if there is one."""
    for name in node_names:
        if (scope := _SCOPE.search(name)) and scope[0] in _options_by_scope:
            return _options_by_scope[scope[0]]
    return None


def plain_name(node_name: str) -> str:
    """The name that a node has in the user's own function."""
    return _WRAPPING.sub("", node_name)
