"""Several processes: that they train as one, and that none is left waiting."""

import signal
from contextlib import ExitStack

import pytest
from launch import TESTS, pytest_on, started


def test_on_two_ranks():
    files = "random_loops", "training", "trainer", "frameworks"
    pytest_on(2, TESTS / "on_ranks.py", *(TESTS / f"test_{file}.py" for file in files))


def test_ddp_on_two_ranks():
    pytest_on(2, TESTS / "on_ranks_ddp.py")


@pytest.fixture
def ending():
    """Start endings.py twice. torchrun would stop one rank for the other's failure."""
    with ExitStack() as stack:
        yield lambda *how: stack.enter_context(started(2, TESTS / "endings.py", *how))


def outcome(rank):
    errors = rank.communicate(timeout=120)[1]
    return rank.returncode, errors


def test_a_rank_that_has_finished_serves_the_other_until_both_exit_quietly(ending):
    first, second = ending("finish")
    assert first.stdout.readline() == "finished\n"
    assert outcome(second) == (0, "")
    assert outcome(first) == (0, "")


def test_a_rank_that_fails_does_not_wait(ending):
    busy, failed = ending("fail")
    assert outcome(failed) == (4, "")
    assert outcome(busy) == (0, "")


@pytest.mark.parametrize(
    ("call", "words"), [("step", "in the end of its script"), ("barrier", "Connection")]
)
def test_a_rank_that_gives_up_is_an_error_on_the_other(ending, call, words):
    survivor, quitter = ending("give_up", call)
    status, errors = outcome(survivor)
    assert status == 1 and words in errors.splitlines()[-1]
    assert outcome(quitter) == (3, "")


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
