import importlib
import sys

import pytest
import triton

from tfbridge.errors import BackendError


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("triton_compiler", "triton.compiler.ASTSource"),
        ("triton_interpreter", "triton.runtime.interpreter._patch_lang"),
    ],
)
def test_a_triton_without_a_private_name_gets_one_clear_message(module, name, monkeypatch):
    module = importlib.import_module(f"tfbridge.backends.gpu.native.{module}").__name__
    monkeypatch.delitem(sys.modules, module)
    monkeypatch.delattr(name)
    with pytest.raises(BackendError, match=f"triton {triton.__version__} lacks {name}.*constraints.txt"):
        importlib.import_module(module)
