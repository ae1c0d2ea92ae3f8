import pytest

from benchmarks import against
from tests.support import tools
from tests.support.programs import run_python


def test_the_gpu_benchmark_can_be_rehearsed(tmp_path):
    tools.module("torch")
    printed = run_python("-m", "benchmarks.gpu", "--rehearse", "--results", tmp_path / "gpu.txt")
    assert printed.count("x | ") == 10 and "0 failed" in printed and (tmp_path / "gpu.txt").read_text() == printed


def test_one_failing_contest_does_not_end_the_run(monkeypatch, tmp_path):
    tools.module("torch")
    from benchmarks import gpu

    monkeypatch.setattr(gpu, "contests", lambda bench: [("library", lambda: 1 / 0), ("overhead", bench.overhead)])
    monkeypatch.setattr("sys.argv", ["gpu", "--rehearse", "--results", str(tmp_path / "gpu.txt")])
    with pytest.raises(SystemExit, match="1 contests failed"):
        gpu.main()
    assert "launch on tiny arrays" in (tmp_path / "gpu.txt").read_text()


def test_tensors_on_a_driver_that_does_nothing():
    tools.module("torch")
    printed = run_python("-m", "benchmarks.host", 1).splitlines()
    assert all(line.endswith("1 launches, 0 fills, 0 waits") for line in printed[:4:3]) and len(printed) == 15


def test_a_comparison_names_the_rows_that_lost(capsys):
    before = {(0, "a"): 1.0, (1, "a"): 2.0, (2, "b"): 1.0}
    assert [*against.losses(before, {(0, "a"): 1.05, (1, "a"): 1.0, (2, "b"): 1.2})] == ["b"]
    assert "1.20x the time" in capsys.readouterr().out
