import pytest

from tests.support import examples, tools
from tests.support.programs import ROOT, run_python


@pytest.mark.parametrize("name", examples.ALL)
def test_as_a_script(tmp_path, name):
    printed = run_python(ROOT / "examples" / f"{name}.py", folder=tmp_path)
    assert "agrees" in printed or "all equal" in printed
    if name in ("hough", "cloud_in_cell", "material_points", "photon_transport"):
        assert (tmp_path / "output" / f"{name}.png").stat().st_size > 10_000


@pytest.mark.parametrize("name", examples.ALL)
def test_on_each_device(device, name):
    examples.run_small(name, device)


def test_fitting(tmp_path):
    tools.module("torch")
    assert "agrees" in run_python(ROOT / "examples" / "fit_blobs.py", folder=tmp_path)
    assert (tmp_path / "output" / "fit_blobs.png").stat().st_size > 10_000


@pytest.mark.parametrize("name", ["buddhabrot", "particle_fluid"])
def test_plain_loops(tmp_path, name):
    assert "agrees" in run_python(ROOT / "examples" / f"{name}.py", folder=tmp_path)
    assert (tmp_path / "output" / f"{name}.png").stat().st_size > 10_000
