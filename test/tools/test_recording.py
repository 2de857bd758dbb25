import pytest

from test.support.numbers import f32
from test.support.oracle import check, tf
from test.support.recordings import RUN, Recording
from tfbridge.errors import UnsupportedError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(RUN, "record", tmp_path)
    return tmp_path


def test_a_check_is_recorded_with_its_answer(folder):
    answer = check(tf.transpose, f32[2, 3])
    (path,) = folder.glob("*.npz")
    assert (Recording.load(path).replay("CPU") == answer).all()


def test_a_check_that_the_bridge_refuses_is_not_recorded(folder):
    def mixed_ranks(x, y):
        values = [tf.raw_ops.OptionalFromValue(components=[tf.squeeze(z)]) for z in (x, y)]
        total = tf.raw_ops.AddN(inputs=values)
        return tf.raw_ops.OptionalGetValue(optional=total, output_types=[tf.float32], output_shapes=[None])

    with pytest.raises(UnsupportedError):
        check(mixed_ranks, f32[2], f32[3, 2], dynamic=True, reference=lambda x, y: x)
    assert not list(folder.iterdir())
