"""The benchmark of loops, at tiny sizes on the CPU."""

import numpy as np
import pytest

from test.support.numbers import assert_close
from tools.benchmarks import loops
from tools.models import stored

tf = pytest.importorskip("tensorflow")


def test_the_timed_llama_generates_what_tensorflow_does(tmp_path, monkeypatch):
    from tools.models import looping

    name = "llama_1"
    monkeypatch.setattr(loops, "race", lambda contenders, **_: dict.fromkeys(contenders, (30.0,)))
    loops.export(tmp_path, [name], small=True)
    assert loops.TRIALS[name].run(loops.Job(tmp_path, (), small=True))["microseconds"] == {"tfbridge": 10.0}

    model = getattr(looping, loops.TRIALS[name].models[name][0])(small=True)
    weights = dict(zip(model.weights, map(tf.constant, stored.load_variables(tmp_path, name))))
    inputs = stored.draw_inputs(tmp_path, name, batch=1)
    tokens, logits = tf.function(model.function, jit_compile=True, autograph=False)(weights, *inputs)
    our_tokens, our_logits = stored.load_stored(tmp_path, name, backend="CPU")(*inputs)
    assert np.array_equal(our_tokens, tokens)
    assert_close(our_logits, logits.numpy(), loops.BFLOAT16_LIMIT)
