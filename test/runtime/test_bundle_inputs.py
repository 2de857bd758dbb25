"""A bundle gives its inputs their dtype only if that keeps their values."""

import numpy as np
import pytest

from tfbridge.errors import InputError
from tfbridge.ir.types import DTYPE_BY_NAME
from tfbridge.runtime.bundle import Bundle, Contents
from tfbridge.runtime.bundle.conversion import ChangedValueError, convert
from tfbridge.translate import Port, Ref, Subgraph, TFNode

INF = float("inf")


def identity(name):
    dtype = DTYPE_BY_NAME[name]
    node = TFNode("y", "Identity", (Ref("x"),), {"T": dtype})
    subgraph = Subgraph((Port("x", dtype, None),), (node,), (Ref("y"),))
    return Bundle(Contents(subgraph, ("x",), 0, {}), backend="CPU")


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", [np.int64(255), 0, True]),
        ("int32", [np.array([2**31 - 1]), np.array([-(2**31)])]),
        ("uint64", [2**64 - 1, 1]),
        ("int64", [np.uint64(2**63 - 1), np.int8(-1)]),
        ("bool", [True, np.False_]),
        ("int8", []),
        ("int16", -7),
        ("float32", [2**24, 2**40, True, 0.5, INF, -INF]),
        ("float64", [2**63, -1]),
        ("float16", [[np.float32(0.25)], (65504,)]),
        ("bfloat16", [256, 1.5]),
        ("complex64", [1, 2.5, 3j]),
        ("complex64", [1, 2]),
    ],
)
def test_numbers_that_fit_arrive_as_they_are(dtype, value):
    result = identity(dtype)(value)
    assert result.dtype.name == dtype
    assert result.tolist() == np.asarray(value, object).tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "complex64"])
@pytest.mark.parametrize("value", [0.1, [0.1, 1e-60, np.nan], [np.array([0.1, 1234.5])], [3001.0, 1]])
def test_floats_are_rounded(dtype, value):
    expected = np.asarray(value).astype(DTYPE_BY_NAME[dtype])
    assert identity(dtype)(value).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("uint8", [np.int64(300), np.int64(1)], "uint8 cannot hold 300"),
        ("uint8", [[np.int8(-1)]], "cannot hold -1"),
        ("uint64", -1, "cannot hold -1"),
        ("int32", [np.array([2**32 + 5]), np.array([1])], "cannot hold 4294967301"),
        ("int64", [np.uint64(2**63), -1], "cannot hold 9223372036854775808"),
        ("int64", [10**30], "cannot hold 1000"),
        ("int32", range(2**31, 2**31 + 1), "cannot hold 2147483648"),
        ("int32", [1.5], "must be int32, not float64"),
        ("int32", np.int64(1), "must be int32, not int64"),
        ("bool", [2], "must be bool, not int64"),
        ("float32", 2**24 + 1, "cannot hold 16777217"),
        ("float32", [0.5, np.int32(2**24 + 1)], "cannot hold 16777217"),
        ("float32", [np.array([0.5]), np.array([2**24 + 1])], "cannot hold 16777217"),
        ("float64", [0.5, 2**53 + 1], "cannot hold 9007199254740993"),
        ("float64", [2**63 - 1], "cannot hold 9223372036854775807"),
        ("float64", [10**400], "cannot hold 1000"),
        ("complex64", [1j, 2**24 + 1], "cannot hold 16777217"),
        ("bfloat16", [257], "cannot hold 257"),
        ("float32", [1.0, 1e39], r"cannot hold 1e\+39"),
        ("float16", [70000], "cannot hold 70000"),
        ("bfloat16", -1e39, r"cannot hold -1e\+39"),
        ("complex64", [complex(INF, 1e39)], "cannot hold"),
        ("float16", 1e-8, "cannot hold 1e-08"),
        ("float32", [1j], "must be float32, not complex128"),
        ("float32", [1.0, None], "must be float32, not object"),
        ("float32", ["1"], "must be float32, not text"),
        ("float32", np.ones(2, ">f4"), "must be float32, not big-endian float32"),
        ("float32", np.ma.masked_less(np.float32([1, 2]), 2), "masked entries"),
        ("float32", [np.ma.masked_less(np.float32([1, 2]), 2)], "masked entries"),
    ],
)
def test_a_value_that_would_change_is_refused(dtype, value, text):
    with pytest.raises(InputError, match=f"The input 'x' .*{text}"):
        identity(dtype)(value)


@pytest.mark.parametrize(
    ("value", "dtype"), [(2.0**63, "int64"), (np.nan, "int32"), (0.5, "bool"), (2, "bool"), (-1.0, "uint8")]
)
def test_an_array_of_a_file_keeps_its_values_too(value, dtype):
    assert convert(np.array([1.0]), np.dtype(dtype)).tolist() == [1]
    with pytest.raises(ChangedValueError):
        convert(np.array([value]), np.dtype(dtype))
