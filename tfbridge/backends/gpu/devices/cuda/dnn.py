"""Convolutions and attention through cuDNN's graph API."""

from collections.abc import Sequence
from typing import Any

from tfbridge.backends.gpu.kernel_ir.calls import Attend, Convolve
from tfbridge.backends.gpu.native.cudnn_frontend import cudnn
from tfbridge.errors import BackendError
from tfbridge.ir import Convolution, ConvolutionFilterGradient, ConvolutionImageGradient, Shape
from tfbridge.ir.types import BF16, F16, F32, accumulator, row_major_strides

DATA_TYPES = {F16: "HALF", BF16: "BFLOAT16", F32: "FLOAT"}
ERRORS = (RuntimeError, ValueError, cudnn.cudnnGraphNotSupportedError)


def _channels_second(shape: Shape) -> dict[str, list[int]]:
    """A channels-last tensor, with its axes named in cuDNN's order."""
    strides = row_major_strides(shape)
    return {"dim": [shape[0], shape[-1], *shape[1:-1]], "stride": [strides[0], 1, *strides[1:-1]]}


class _Execution:
    def __init__(self, handle: Any, graph: Any, plan: int, tensors: Sequence[Any]) -> None:
        self._handle, self._graph, self._plan = handle, graph, plan
        self._ids = [tensor.get_uid() for tensor in tensors]
        self.workspace_bytes = max(graph.get_workspace_size_plan_at_index(plan), 1)

    def __call__(self, addresses: Sequence[int], stream: Any) -> None:
        *tensors, workspace = addresses
        try:
            cudnn.set_stream(handle=self._handle, stream=int(stream))
            self._graph.execute_plan_at_index(
                dict(zip(self._ids, tensors, strict=True)), workspace, self._plan, handle=self._handle
            )
        except ERRORS as error:
            raise BackendError(f"cuDNN failed: {error}") from error


class Dnn:
    def __init__(self, most_workspace_bytes: int) -> None:
        self._handle, self._most_workspace_bytes = cudnn.create_handle(), most_workspace_bytes

    def version(self) -> str:
        return str(cudnn.backend_version_string())

    def starter(self, call: Convolve | Attend) -> _Execution:
        stored, wide = (
            getattr(cudnn.data_type, DATA_TYPES[t]) for t in (call.dtype, accumulator(call.dtype))
        )
        try:
            graph = cudnn.pygraph(
                io_data_type=stored, intermediate_data_type=wide, compute_data_type=wide, handle=self._handle
            )
            if isinstance(call, Attend):
                tensors = self._attention(graph, call, stored)
            else:
                tensors = self._convolution(graph, call, stored)
            graph.validate()
            graph.build_operation_graph()
            return _Execution(self._handle, graph, self._plan(graph, call), tensors)
        except ERRORS as error:
            raise BackendError(f"cuDNN cannot run this call, as no plan suits it: {error}") from error

    def _attention(self, graph: Any, call: Attend, stored: Any) -> list[Any]:
        query, key, value = (
            graph.tensor(dim=list(shape), stride=list(strides), data_type=stored)
            for shape, strides in zip(call.shapes[:3], call.strides)
        )
        mask = {"diagonal_band_right_bound": 0} if call.causal else {}
        out, _ = graph.sdpa(q=query, k=key, v=value, attn_scale=call.scale, generate_stats=False, **mask)
        out.set_output(True).set_dim(list(call.shapes[3])).set_stride(list(call.strides[3])).set_data_type(
            stored
        )
        return [query, key, value, out]

    def _convolution(self, graph: Any, call: Convolve, stored: Any) -> list[Any]:
        def tensor(shape: Shape) -> Any:
            return graph.tensor(**_channels_second(shape), data_type=stored)

        geometry, (image, filters, result) = call.op.geometry, call.op.shapes(*call.shapes)
        filters = (filters[-1], *filters[:-1])
        window = {
            "pre_padding": geometry.before,
            "post_padding": geometry.after,
            "stride": geometry.strides,
            "dilation": geometry.dilations,
        }
        match call.op:
            case Convolution():
                operands, shape = [tensor(image), tensor(filters)], result
                out = graph.conv_fprop(image=operands[0], weight=operands[1], **window)
            case ConvolutionImageGradient():
                operands, shape = [tensor(result), tensor(filters)], image
                out = graph.conv_dgrad(loss=operands[0], filter=operands[1], **window)
            case ConvolutionFilterGradient():
                operands, shape = [tensor(image), tensor(result)], filters
                out = graph.conv_wgrad(image=operands[0], loss=operands[1], **window)
        addend = [tensor(shape)] if call.addend else []
        bias = [tensor((1,) * (len(shape) - 1) + shape[-1:])] if call.bias else []
        for added in addend + bias:
            out = graph.add(a=out, b=added)
        if call.relu:
            out = graph.relu(input=out)
        layout = _channels_second(shape)
        out.set_output(True).set_dim(layout["dim"]).set_stride(layout["stride"]).set_data_type(stored)
        return [*operands, out, *bias, *addend]

    def _plan(self, graph: Any, call: Convolve | Attend) -> int:
        """The index of the wanted plan among those that build and keep our precision, or the last of them."""
        notes = cudnn.numerical_note
        unwanted = [notes.NONDETERMINISTIC, notes.REDUCED_PRECISION_REDUCTION, notes.FFT, notes.WINOGRAD]
        if isinstance(call, Convolve) and call.dtype == F32 and not call.tf32:
            unwanted += [notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS]
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes(unwanted)
        if not call.may_compile:
            graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])
        graph.deselect_workspace_greater_than(self._most_workspace_bytes)
        built = []
        for index in range(graph.get_execution_plan_count()):
            try:
                graph.build_plan_at_index(index)
            except ERRORS:
                continue
            if graph.get_workspace_size_plan_at_index(index) <= self._most_workspace_bytes:
                built.append(index)
            if len(built) > (call.algorithm if isinstance(call, Convolve) else 0):
                break
        if not built:
            raise ValueError("none builds")
        return built[-1]
