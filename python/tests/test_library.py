"""The boundary between Python and Go."""

import copy
import gc
import multiprocessing
import os
import signal
import sys
import threading

import pytest
import zeroshard
from twins import EXACT, assert_same_weights, everywhere, mlp, ours, train
from zeroshard._library import call


def test_a_panic_is_an_exception_and_training_goes_on():
    model = mlp()
    train(model, optimizer := ours(model, "plain"))
    with pytest.raises(zeroshard.Error, match=r"panic: .*index out of range \[99\]"):
        optimizer._link.engine.call("acquire", param=99)
    train(model, optimizer)
    assert optimizer.state_dict()["state"][0]["step"] == 4


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@everywhere
def test_ctrl_c_at_any_moment_leaves_an_optimizer_that_works(place, ctrl_c):
    train(got := mlp(), optimizer := ours(got, place))
    gc.collect()  # Python loses a Ctrl-C that comes while it finalises other garbage.
    for milliseconds in range(1, 16):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(milliseconds / 1000, ctrl_c).start()
            train(got, optimizer, 10_000)
    fresh = ours(want := copy.deepcopy(got), "plain")
    fresh.load_state_dict(optimizer.state_dict())
    train(want, fresh)
    train(got, optimizer)
    assert_same_weights(got, want, **EXACT)


def test_an_optimizer_frees_its_engine():
    train(model := mlp(), optimizer := ours(model, "capped"))
    handle = optimizer._link.engine.handle
    del optimizer
    with pytest.raises(zeroshard.Error, match="has been freed"):
        call("scale", handle)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_an_error_and_not_a_hang():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        attempt = pool.apply_async(call, ["scale"])
        with pytest.raises(zeroshard.Error, match="forked"):
            attempt.get(timeout=30)
