"""Launches in a PyTorch program run on its OpenMP threads."""

import subprocess
import sys

import pytest

from tests.support import tools

START = """
import os, threading
import numpy as np, torch
torch.set_num_threads(3)
torch.ones(1 << 20).sum()
def work():
    import fetchadd as fa
    fa.set_num_threads(2)
    index, values = np.arange(1 << 20) % 64, np.full(1 << 20, 2.0**-1060)
    out = fa.index_add(torch.from_numpy(np.zeros(64)), torch.from_numpy(index), torch.from_numpy(values))
    assert (out.numpy().view(np.int64) == 1 << 28).all()
    return any(each.name.startswith("fetchadd-") for each in threading.enumerate())
def in_a_child():
    if not (child := os.fork()):
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""
SCRIPTS = {
    "no worker of our own": "assert not work()",
    "too few of its threads": "torch.set_num_threads(1); assert work()",
    "a fork after a launch": "assert not work(); in_a_child(); assert not work()",
    "a fork before the import": "in_a_child()",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a process was forked")
@pytest.mark.parametrize("name", SCRIPTS)
def test_whose_threads_run(name):
    tools.module("torch")
    subprocess.run([sys.executable, "-W", "ignore", "-c", START + SCRIPTS[name]], check=True, timeout=120)
