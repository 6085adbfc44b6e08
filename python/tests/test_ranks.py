"""Several processes: that they train as one, and that none is left waiting."""

import signal
from contextlib import ExitStack

import pytest
from launch import TESTS, pytest_on, started


def test_on_two_ranks():
    files = "on_ranks.py", "test_training.py", "test_trainer.py"
    pytest_on(2, *(TESTS / file for file in files))


@pytest.fixture
def ending():
    """Start endings.py twice. torchrun would stop one rank for the other's failure."""
    with ExitStack() as stack:
        yield lambda *how: stack.enter_context(started(2, TESTS / "endings.py", *how))


def outcome(rank):
    errors = rank.communicate(timeout=120)[1]
    return rank.returncode, errors


def test_ranks_exit_quietly_at_different_times(ending):
    first, second = ending("finish")
    assert outcome(first) == (0, "")
    assert outcome(second) == (0, "")


@pytest.mark.parametrize(
    ("how", "status"), [("be_killed", -signal.SIGKILL), ("fail_in_backward", 1)]
)
def test_a_rank_that_dies_is_an_error_on_the_other(ending, how, status):
    survivor, dead = ending(how)
    assert outcome(dead)[0] == status
    status, errors = outcome(survivor)
    assert status == 1
    assert "Error: " in (last := errors.splitlines()[-1]) and "another rank" in last


@pytest.mark.parametrize("call", ["step", "backward"])
def test_ctrl_c_ends_a_wait_for_another_rank(ending, call):
    waiting, late = ending("be_late", call)
    assert "has waited" in waiting.stdout.readline()
    waiting.send_signal(signal.SIGINT)
    status, errors = outcome(waiting)
    assert status == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n")
    status, errors = outcome(late)
    assert status == 1 and "another rank" in errors.splitlines()[-1]
