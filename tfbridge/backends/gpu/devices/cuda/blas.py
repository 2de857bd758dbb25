"""Products through cuBLASLt, which thinks in columns: our out = x @ y is its outT = yT @ xT."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Gemm, Matrices
from tfbridge.errors import BackendError
from tfbridge.ir import DType
from tfbridge.ir.types import BF16, E4M3, F16, F32, F64, accumulator

DATA_TYPES = {F32: 0, F64: 1, F16: 2, BF16: 14, E4M3: 28}
"""CUDA's cudaDataType."""
WORKSPACE_MARGIN = 256
"""With an epilogue, cuBLASLt can need a few bytes more than it reports."""


def _set(setter: Callable[..., None], target: int, attribute: Any, value: int, dtype: str) -> None:
    holder = np.array([value], dtype)
    setter(target, attribute, holder.ctypes.data, holder.nbytes)


def _is_transposed(strides: Matrices) -> bool:
    return strides.column != 1


class Blas:
    def __init__(self, most_workspace_bytes: int) -> None:
        self.handle, self.most_workspace_bytes = lt.create(), most_workspace_bytes

    def version(self) -> str:
        version = lt.get_version()
        return f"{version // 10000}.{version // 100 % 100}.{version % 100}"

    def starter(self, call: Gemm) -> "_Matmul":
        try:
            return _Matmul(self, call)
        except lt.cuBLASLtError as error:
            raise BackendError(f"cuBLASLt cannot run this product: {error}") from error


class _Matmul:
    def __init__(self, blas: Blas, call: Gemm) -> None:
        self._cleanup = contextlib.ExitStack()
        self._blas, self._call = blas, call
        _, rows, columns, depth = call.sizes
        self._description = self._describe()
        operands = call.dtype if call.operands is None else call.operands
        self._layouts = (
            self._layout(depth, columns, call.y, operands),
            self._layout(rows, depth, call.x, operands),
            self._layout(rows, columns, call.out, call.dtype),
        )
        self._scalars = np.array([call.scale, call.addend], accumulator(call.dtype))
        self._suggestions = self._suggest()
        self.workspace_bytes = int(self._suggestions["workspace_size"][call.algorithm]) + WORKSPACE_MARGIN

    def __del__(self) -> None:
        self._cleanup.close()

    def __call__(self, addresses: Sequence[int], stream: Any) -> None:
        x, y, out, *extras, workspace = addresses
        if self._call.stored_scale:
            self._describe_as("A_SCALE_POINTER", extras.pop(0), "uint64")
        if self._call.bias:
            self._describe_as("BIAS_POINTER", extras[0], "uint64")
        addend = extras[-1] if self._call.addend else out
        alpha, (y_layout, x_layout, out_layout) = self._scalars.ctypes.data, self._layouts
        beta, blas = alpha + self._scalars.itemsize, self._blas
        operands = alpha, y, y_layout, x, x_layout, beta, addend, out_layout, out, out_layout
        # The algorithm is the first field of a suggestion.
        algorithm = self._suggestions[self._call.algorithm :].ctypes.data
        try:
            lt.matmul(
                blas.handle,
                self._description,
                *operands,
                algorithm,
                workspace,
                self.workspace_bytes,
                int(stream),
            )
        except lt.cuBLASLtError as error:
            raise BackendError(f"cuBLASLt failed: {error}") from error

    def _describe_as(self, name: str, value: int, dtype: str = "int32") -> None:
        _set(lt.matmul_desc_set_attribute, self._description, lt.MatmulDescAttribute[name], value, dtype)

    def _describe(self) -> int:
        call = self._call
        compute = (
            "COMPUTE_64F" if call.dtype == F64 else "COMPUTE_32F_FAST_TF32" if call.tf32 else "COMPUTE_32F"
        )
        self._description = lt.matmul_desc_create(
            cublas.ComputeType[compute], DATA_TYPES[accumulator(call.dtype)]
        )
        self._cleanup.callback(lt.matmul_desc_destroy, self._description)
        self._describe_as("TRANSA", _is_transposed(call.y))
        self._describe_as("TRANSB", _is_transposed(call.x))
        if epilogue := "_".join(["GELU"] * call.gelu + ["BIAS"] * call.bias):
            self._describe_as("EPILOGUE", lt.Epilogue[epilogue])
        if call.bias:
            # Suggestions depend on the bias's alignment, which cuBLASLt reads from this pointer's value.
            self._describe_as("BIAS_POINTER", ALIGNMENT, "uint64")
        return self._description

    def _layout(self, rows: int, columns: int, strides: Matrices, dtype: DType) -> int:
        shape = (rows, columns, strides.column) if _is_transposed(strides) else (columns, rows, strides.row)
        layout = lt.matrix_layout_create(DATA_TYPES[dtype], *shape)
        self._cleanup.callback(lt.matrix_layout_destroy, layout)
        if (batch := self._call.sizes[0]) > 1:
            attributes = lt.MatrixLayoutAttribute
            _set(lt.matrix_layout_set_attribute, layout, attributes.BATCH_COUNT, batch, "int32")
            _set(
                lt.matrix_layout_set_attribute,
                layout,
                attributes.STRIDED_BATCH_OFFSET,
                strides.batch,
                "int64",
            )
        return layout

    def _suggest(self) -> Any:
        call, preference = self._call, lt.matmul_preference_create()
        self._cleanup.callback(lt.matmul_preference_destroy, preference)

        def prefer(name: str, value: int, dtype: str = "uint32") -> None:
            _set(
                lt.matmul_preference_set_attribute,
                preference,
                lt.MatmulPreferenceAttribute[name],
                value,
                dtype,
            )

        prefer("MAX_WORKSPACE_BYTES", self._blas.most_workspace_bytes, "uint64")
        # The other schemes add partial sums in the output's type, or in no fixed order.
        prefer("REDUCTION_SCHEME_MASK", lt.ReductionScheme.COMPUTE_TYPE)
        for matrix in "ABCD":
            prefer(f"MIN_ALIGNMENT_{matrix}_BYTES", ALIGNMENT if call.aligned else call.dtype.itemsize)
        suggestions, found = (
            np.zeros(call.algorithm + 1, lt.matmul_heuristic_result_dtype),
            np.zeros(1, "int32"),
        )
        lt.matmul_algo_get_heuristic(
            self._blas.handle,
            self._description,
            *self._layouts,
            self._layouts[-1],
            preference,
            len(suggestions),
            suggestions.ctypes.data,
            found.ctypes.data,
        )
        if not found[0]:
            raise BackendError("cuBLASLt has no algorithm for this product.")
        # A choice made for another size may be beyond this size's suggestions.
        suggestions[call.algorithm] = suggestions[found[0] - 1]
        return suggestions
