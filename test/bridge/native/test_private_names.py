"""A TensorFlow or Keras that lacks a private name says so once, and `disable` takes its patches back."""

import importlib
import re
import runpy
import types

import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, ROOT, counted, warnings_in
from tfbridge.bridge.api import plugin
from tfbridge.bridge.native import abi_offsets, c_api, keras_jit, names, private

TABLES = names.TENSORFLOW, names.DEVICE, names.TRACING_FRAMES, names.KERAS


def test_every_name_is_there_and_in_the_docs():
    assert [names.missing(table) for table in TABLES] == [""] * len(TABLES)
    page = (ROOT / "docs/internals.md").read_text()
    words = set(re.findall(r"\w+", page))
    listed = [name for table in TABLES for inside in table.values() for name in inside]
    assert [name for name in listed if re.split("[.#]", name)[-1] not in words] == []


def test_no_other_folder_imports_a_private_module():
    importers = {
        path.name
        for path in (ROOT / "tfbridge").rglob("*.py")
        if re.search(r"^ *(from|import) (tensorflow\.python|(tf_)?keras\.src)", path.read_text(), re.M)
    }
    assert importers == {"private.py", "device_patches.py"}


@pytest.mark.parametrize("module", names.TENSORFLOW)
def test_a_removed_name_stops_the_start(monkeypatch, module):
    name = re.split("[.#]", names.TENSORFLOW[module][0])[0]
    monkeypatch.delattr(importlib.import_module(module), name)
    with pytest.raises(
        ImportError, match=rf"^TensorFlow {tf.__version__} lacks .*{module}\.{name}.*pip install"
    ):
        runpy.run_path(private.__file__)


def test_a_renamed_attribute_of_an_instance_stops_the_start(monkeypatch):
    monkeypatch.setattr(private.context.Context, "__init__", lambda self: setattr(self, "_started", False))
    assert names.missing(names.TENSORFLOW) == "", "another library's patch is no change of TensorFlow's"
    private.context.Context.__init__.__module__ = private.context.__name__
    with pytest.raises(ImportError, match=r"lacks _initialized in [\w.]+Context.__init__, which"):
        runpy.run_path(private.__file__)


def test_a_changed_keras_is_left_alone_with_one_warning(monkeypatch, caplog):
    monkeypatch.setattr(tf.keras.Model, "make_train_function", lambda model: None)
    tf.keras.Model.make_train_function.__module__ = tf.keras.Model.__module__
    stock = type("Model", (), {"compile": print})
    for _ in range(2):
        keras_jit._patch(types.SimpleNamespace(Model=stock))
    assert stock.compile is print
    assert len(warnings_in(caplog, "lacks force in keras.src.models.model.Model.make_train_function")) == 1


def test_what_the_bridge_can_do_without_is_a_warning(monkeypatch, caplog):
    monkeypatch.delattr(importlib.import_module("tensorflow.python.ops.special_math_ops"), "_einsum_v2")
    monkeypatch.setattr(abi_offsets, "_BUFFER_IN_TENSOR", 0)
    monkeypatch.setattr(abi_offsets, "buffer_offset", abi_offsets.buffer_offset.__wrapped__)
    monkeypatch.setattr(c_api, "load_plugin", lambda *_: None)
    monkeypatch.setattr(plugin, "release_the_gil_in_waits", lambda: None)
    monkeypatch.setattr(c_api, "set_rewriter", lambda *_: None)
    plugin._load.__wrapped__()
    assert len(warnings_in(caplog, "_einsum_v2")) == len(warnings_in(caplog, "cannot find the buffer")) == 1


def methods():
    return [getattr(patch.owner, patch.name) for patch in plugin.PATCHES_WHILE_ON]


def test_disable_takes_the_patches_back():
    stock, function = methods(), tf.function(lambda x: tf.tanh(x @ x), jit_compile=True)
    assert all("tensorflow" in method.__code__.co_filename for method in stock)
    for _ in range(2):
        tfbridge.enable(**ON_CPU)
        tfbridge.enable(**ON_CPU)
        assert [method.__wrapped__ for method in methods()] == stock
        with counted(cluster_runs=1):
            function(tf.ones([2, 2]))
        tfbridge.disable()
        assert methods() == stock


def test_a_later_patch_of_another_library_survives_disable():
    tfbridge.enable(**ON_CPU)
    ours = private.BaseSession.partial_run_setup
    with pytest.MonkeyPatch.context() as theirs:
        theirs.setattr(private.BaseSession, "partial_run_setup", print)
        tfbridge.disable()
        tfbridge.enable(**ON_CPU)
        assert private.BaseSession.partial_run_setup is print
    tfbridge.disable()
    assert private.BaseSession.partial_run_setup is ours.__wrapped__
