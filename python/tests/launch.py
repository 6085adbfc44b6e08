"""Starting several ranks."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch import distributed

TESTS = Path(__file__).parent
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(ranks, *command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with subprocess.Popen(
        [*launcher, f"--nproc-per-node={ranks}", *map(str, command)],
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=900)[0]
        finally:
            job.terminate()  # Unlike a kill, that reaches the ranks.
    return job.returncode, output


@contextmanager
def started(ranks, *command):
    """Yield the processes of a job that no launcher watches over."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            env = ENVIRONMENT | job | {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
            python = [sys.executable, *command]
            process = subprocess.Popen(python, env=env, text=True, **pipes)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def pytest_on(ranks, *arguments):
    """Run tests on every rank at once. The first failure ends them all."""
    options = "-x", "-q", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=300"
    status, output = torchrun(ranks, "-m", "pytest", *options, *arguments)
    assert status == 0, output


def shared(folder):
    """Return rank 0's folder."""
    folders = [folder]
    if RANKS > 1:
        start()
        distributed.broadcast_object_list(folders)
    return folders[0]


def start():
    if RANKS > 1 and not distributed.is_initialized():
        distributed.init_process_group("gloo")
