import numpy as np
import pytest

from tfbridge.ir import InvalidIR, Philox, TensorType
from tfbridge.ir.types import I32, U64

ONES = 2**64 - 1


def words(key, low, high, blocks, shared):
    """Every word of so many blocks. A `shared` stream is broadcast, as translators make it."""
    block, word = np.divmod(np.arange(4 * blocks, dtype=I32), 4)
    stream = [np.broadcast_to(np.array(x, U64), block.shape) for x in (key, low, high)]
    return Philox().evaluate(*(stream if shared else map(np.array, stream)), block, word).tolist()


@pytest.mark.parametrize("shared", [False, True])
def test_known_answers(shared):
    assert words(0, 0, 0, 1, shared) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert words(ONES, ONES, ONES, 1, shared) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


def test_the_counter_carries_into_its_high_half():
    assert words(5, ONES, 7, 2, True)[4:] == words(5, 0, 8, 1, True)


def test_a_long_stream_goes_on_where_a_short_one_ends():
    assert words(5, 0, 7, 20_000, True)[-4:] == words(5, 19_999, 7, 1, False)


def test_a_key_has_64_bits():
    with pytest.raises(InvalidIR, match="Philox takes a key"):
        Philox().infer(*[TensorType(I32, ())] * 5)
