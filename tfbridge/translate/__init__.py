"""Translates TensorFlow's ops into the IR. Each module of `ops` registers one family."""

import importlib
import pkgutil

from tfbridge.translate import ops
from tfbridge.translate.diagnosis import diagnose
from tfbridge.translate.nodes import ForeignType, Port, Ref, Subgraph, TFNode
from tfbridge.translate.ports import host_ports
from tfbridge.translate.registry import REGISTRY, refusal, supported_ops
from tfbridge.translate.signatures import translate, translate_sized
from tfbridge.translate.sizes import ALL, Given, NeedsExact, Sizes, Sizing

for _family in pkgutil.iter_modules(ops.__path__):
    importlib.import_module(f"{ops.__name__}.{_family.name}")

__all__ = [
    "ALL",
    "REGISTRY",
    "ForeignType",
    "Given",
    "NeedsExact",
    "Port",
    "Ref",
    "Sizes",
    "Sizing",
    "Subgraph",
    "TFNode",
    "diagnose",
    "host_ports",
    "refusal",
    "supported_ops",
    "translate",
    "translate_sized",
]
