"""Ctrl-C at any moment leaves the bridge's locks free and its switches in step."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f32
from tfbridge import interruption
from tfbridge.bridge.api import plugin, switch
from tfbridge.bridge.execute import kernel
from tfbridge.bridge.execute import weights as variables
from tfbridge.bridge.native import c_api
from tfbridge.ir import Fn

BRIDGE = str(Path(kernel.__file__).parents[1])
X = f32[4, 4].draw(0)
pytestmark = pytest.mark.usefixtures("default_handler")


def interrupted_at(moment, work):
    """Python looks for signals as a function starts and as a C function returns. False past the last one."""
    moments = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(BRIDGE)
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(moments) <= moment, "the interrupt was lost"
    return False


def assert_locks_are_free():
    def is_free(lock):
        return lock.acquire(blocking=False) and not lock.release()

    locks = [switch._lock, plugin._loading, variables._lock, kernel._clusters_lock]
    with ThreadPoolExecutor(1) as other_thread:
        assert all(other_thread.map(is_free, locks + [cluster._lock for cluster in kernel._recent]))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_interrupted_switch_is_on_or_off(monkeypatch):
    demands, add_demand = [], c_api.add_demand
    monkeypatch.setattr(c_api, "add_demand", lambda amount: demands.append(amount) or add_demand(amount))
    function = tf.function(lambda x: tf.tanh(x @ x))
    tfbridge.function(tf.tanh)
    for moment in itertools.count():
        if not interrupted_at(moment, lambda: (tfbridge.enable(**ON_CPU), tfbridge.disable())):
            break
        assert_locks_are_free()
        assert sum(demands) == tfbridge.is_enabled()
        with counted(cluster_runs=int(tfbridge.is_enabled())):
            function(X)
        tfbridge.disable()
    assert moment > 20


def test_an_interrupted_call_leaves_no_lock_and_no_old_weight():
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)  # Kernels run on this thread.
    with tf.Graph().as_default(), tfbridge.Session(config=config, backend="CPU") as session:
        x = tf.compat.v1.placeholder(tf.float32, [4, 4])
        weight = tf.Variable(X)
        assign, y = weight.assign(x, read_value=False), x @ weight
        session.run(assign, {x: X})
        session.run(y, {x: X})
        pins = len(variables._pins)
        for moment in itertools.count():
            session.run(assign, {x: X + moment})
            if not interrupted_at(moment, lambda: session.run(y, {x: X})):
                break
            assert_locks_are_free()
            with counted(cluster_runs=1):
                assert_close(session.run(y, {x: X}), X @ (X + moment))
            assert len(variables._pins) <= pins + 1
    assert moment > 30


def test_the_late_end_of_a_stack_is_no_second_press():
    listener = interruption._Listener()
    listener.begin()
    signal.raise_signal(signal.SIGINT)
    heard = [listener._has_heard()]
    os.write(listener._pipe[1], b'  File "program.py", line 1 in <module>\n')
    heard.append(listener._has_heard())
    listener.end()
    assert heard == [True, False]


def halving(x, limit):
    return tf.while_loop(lambda y: tf.reduce_max(y) > limit, lambda y: [tf.math.floor(y / 2)], [x])[0]


@pytest.mark.parametrize("way", ["function", "session", "inline"])
def test_ctrl_c_stops_an_endless_loop_and_the_next_call_works(way, monkeypatch):
    turns, floor, threads = itertools.count(), Fn.FLOOR.meaning, set()

    def floor_and_press(x):
        threads.add(threading.current_thread())
        if next(turns) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return floor(x)

    monkeypatch.setattr(Fn.FLOOR, "meaning", floor_and_press)
    if way == "function":
        function = tfbridge.function(halving, **ON_CPU)

        def call(limit):
            return function(tf.constant([9.0]), tf.constant(limit))
    else:
        tfbridge.enable(**ON_CPU)
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1 if way == "inline" else 0)
        with tf.Graph().as_default():
            fed = tf.compat.v1.placeholder("float32", [])
            result, session = halving(tf.constant([9.0]), fed), tf.compat.v1.Session(config=config)

        def call(limit):
            return session.run(result, {fed: limit})

    with counted(runtime_fallbacks=0), pytest.raises(KeyboardInterrupt):
        call(-1.0)
    assert way == "function" or (threading.main_thread() in threads) == (way == "inline")
    with counted(cluster_runs=1):
        assert call(3.0) == [2]
