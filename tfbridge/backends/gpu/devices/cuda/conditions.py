"""Records a loop as a CUDA graph with conditional nodes, so that the GPU itself decides whether to go on."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.base import Repetition
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.devices.cuda.recording import Recorder

_DECIDE = b"""
.version 8.3
.target sm_80
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 condition, .param .b32 value);

// Counts a turn off, and sets both conditions to whether another is due and allowed.
.visible .entry kernel(.param .u64 first, .param .u64 second, .param .u64 flag, .param .u64 counter) {
    .reg .b64 %first, %second, %flag, %counter, %count;
    .reg .b32 %goes_on;
    .reg .pred %due;
    ld.param.u64 %first, [first];
    ld.param.u64 %second, [second];
    ld.param.u64 %flag, [flag];
    ld.param.u64 %counter, [counter];
    ld.global.u8 %goes_on, [%flag];
    ld.global.u64 %count, [%counter];
    sub.u64 %count, %count, 1;
    st.global.u64 [%counter], %count;
    setp.ne.u32 %due, %goes_on, 0;
    setp.ne.and.u64 %due, %count, 0, %due;
    selp.b32 %goes_on, 1, 0, %due;
    {
        .param .b64 condition;
        .param .b32 value;
        st.param.b64 [condition], %first;
        st.param.b32 [value], %goes_on;
        call.uni cudaGraphSetConditional, (condition, value);
    }
    {
        .param .b64 condition;
        .param .b32 value;
        st.param.b64 [condition], %second;
        st.param.b32 [value], %goes_on;
        call.uni cudaGraphSetConditional, (condition, value);
    }
    ret;
}
\0"""
_KINDS = cu.CUgraphConditionalNodeType
_TRUE_AT_EACH_LAUNCH = 1, 1


class LoopRecorder:
    def __init__(self, recorder: Recorder, context: Any) -> None:
        self._recorder, self._context = recorder, context

    def record(self, repetition: Repetition) -> Callable[[], None]:
        """The first turn is a While's body. The second, if there is one, is an If at the end of that body."""
        graph = check(cu.cuGraphCreate(0))
        try:
            conditions = [
                check(cu.cuGraphConditionalHandleCreate(graph, self._context, *_TRUE_AT_EACH_LAUNCH))
                for _ in repetition.turns
            ]
            numbers = int(conditions[0]), int(conditions[-1]), repetition.flag, repetition.counter
            decide = partial(self._decide, self._function, numbers)
            kinds = _KINDS.CU_GRAPH_COND_TYPE_WHILE, _KINDS.CU_GRAPH_COND_TYPE_IF
            body, earlier = graph, list[Any]()
            for turn, condition, kind in zip(repetition.turns, conditions, kinds):
                body = self._add_conditional(body, earlier, condition, kind)
                add_child = partial(cu.cuGraphAddChildGraphNode, body, None, 0)
                earlier = [check(self._recorder.capture(partial(decide, turn), add_child))]
            return self._recorder.instantiated(graph)
        finally:
            cu.cuGraphDestroy(graph)

    def _add_conditional(self, graph: Any, earlier: Sequence[Any], condition: Any, kind: Any) -> Any:
        """Returns the new node's body, which is empty."""
        node = cu.CUgraphNodeParams()
        node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.handle, node.conditional.type = condition, kind
        node.conditional.size, node.conditional.ctx = 1, self._context
        check(cu.cuGraphAddNode(graph, earlier or None, None, len(earlier), node))
        return cu.CUgraph(int(node.conditional.phGraph_out[0]))

    def _decide(self, function: Any, numbers: tuple[int, ...], turn: Callable[[], None]) -> None:
        turn()
        parameters = numbers, (ctypes.c_uint64,) * len(numbers)
        check(cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, self._recorder.launch_stream, parameters, 0))

    @cached_property
    def _function(self) -> Any:
        """Triton cannot call the driver's own functions."""
        return check(cu.cuModuleGetFunction(check(cu.cuModuleLoadData(_DECIDE)), b"kernel"))
