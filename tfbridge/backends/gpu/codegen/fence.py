"""Makes a pointwise kernel with several results safe to run in place."""

from dataclasses import replace

from tfbridge.backends.gpu.kernel_ir.calls import Generated, Launch


def loads_first(launch: Launch) -> Launch:
    """A block loads all before it stores, as Triton may give an element to another thread each time."""
    assert isinstance(launch.call, Generated)
    code = launch.call.code
    lines = code.text.splitlines()
    stores = [line for line in lines if line.startswith("    tl.store(")]
    assert len(stores) == code.text.count("tl.store("), "a pointwise kernel has no loop"
    text = "\n".join([*(line for line in lines if line not in stores), "    tl.debug_barrier()", *stores, ""])
    return replace(launch, call=replace(launch.call, code=replace(code, text=text)))
