"""Registers the bridge's ops and their kernels with TensorFlow, on import."""

from collections.abc import Sequence

from tfbridge.bridge.native import abi_offsets, c_api, keras_jit
from tfbridge.bridge.op_names import ENCAPSULATE, REFUSAL


def _make_kernel(construction: int, status: int) -> object:
    # Imported late, so that merely knowing the op costs a process next to nothing.
    from tfbridge.bridge.execute.kernel import make_kernel

    return make_kernel(construction, status)


def _register(name: str, attrs: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
    op = c_api.new_op(name.encode())
    for add, specs in ((c_api.add_attr, attrs), (c_api.add_input, inputs), (c_api.add_output, outputs)):
        for spec in specs:
            add(op, spec.encode())
    # Grappler would run a stateless op to fold it, and drop one that holds only an Assert.
    c_api.set_stateful(op, True)
    c_api.set_shape_function(op, c_api.unknown_shapes)
    with c_api.checked_status() as status:
        c_api.register_op(op, status)
    with c_api.checked_status() as status:
        kernel = c_api.new_kernel(name.encode(), b"CPU", *c_api.KERNEL_CALLBACKS)
        c_api.register_kernel(name.encode(), kernel, status)


c_api.set_kernel_factory(_make_kernel, abi_offsets.buffer_offset())
_register(
    ENCAPSULATE,
    attrs=[
        "Targs: list(type) >= 0",
        "Tweights: list(type) >= 0",
        "Tout: list(type) >= 0",
        "cluster: string",
    ],
    inputs=["args: Targs", "weights: Tweights"],
    outputs=["results: Tout"],
)
_register(REFUSAL, attrs=["message: string"], inputs=[], outputs=[])
# This is the one module that a bare `import tfbridge` brings in beside TensorFlow.
keras_jit.patch_when_imported()
