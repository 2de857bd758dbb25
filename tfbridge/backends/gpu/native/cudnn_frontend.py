"""Imports cuDNN's frontend, and checks it for the calls that choose a plan by its index."""

import importlib
import sys
from types import SimpleNamespace
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from tfbridge.backends.gpu.native.required import required

_PLAN_CALLS = "build_plan_at_index", "execute_plan_at_index", "get_workspace_size_plan_at_index"

# cuDNN's frontend looks for these by bare name, which finds wheels only once they are loaded.
for _library in ("cudart", "nvrtc", "cublasLt", "cudnn"):
    load_nvidia_dynamic_lib(_library)


def _import_frontend() -> Any:
    """Without its wrapper for PyTorch, which takes seconds to import that wherever it is installed."""
    if "cudnn" in sys.modules:
        return sys.modules["cudnn"]
    sys.modules["cudnn.wrapper"] = SimpleNamespace(Graph=None)  # type: ignore[assignment]
    try:
        frontend = importlib.import_module("cudnn")
        for name in _PLAN_CALLS:
            required("nvidia-cudnn-frontend", f"cudnn:pygraph.{name}")
        return frontend
    finally:
        # Whoever else imports it gets all of it.
        del sys.modules["cudnn.wrapper"]
        sys.modules.pop("cudnn", None)


cudnn = _import_frontend()
