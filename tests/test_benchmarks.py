from tests.support import tools
from tests.support.programs import run_python


def test_the_gpu_benchmark_can_be_rehearsed(tmp_path):
    tools.module("torch")
    printed = run_python("-m", "benchmarks.gpu", "--rehearse", "--results", tmp_path / "gpu.txt")
    assert printed.count("geometric mean") == 4 and (tmp_path / "gpu.txt").read_text() == printed
