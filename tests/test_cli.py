import re

from fetchadd import _cli
from fetchadd._selftest import suite
from tests.support.programs import run_python


def test_devices():
    assert re.search(r"(?s)cpu .* atomic64 .*interpreter", run_python("-m", "fetchadd", "devices"))


def test_atomics(capsys):
    assert _cli.main(["atomics", "--target", "aarch64"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"max +int32, int64 +native +ldsmax", text) and re.search(r"add +float32, float64 +emulated", text)


def test_unknown_names(capsys):
    assert _cli.main(["atomics", "--target", "z80"]) == _cli.main(["selftest", "--device", "tpu"]) == 2
    assert re.search("(?s)one of x86-64.*one of cpu", capsys.readouterr().err)


def test_selftest_names_what_failed(monkeypatch, capsys):
    monkeypatch.setattr(_cli, "PARTS", suite.PARTS[:1])
    assert _cli.main(["selftest"]) == 0
    monkeypatch.setattr(suite, "_chained", lambda *arguments: False)
    assert _cli.main(["selftest"]) == 1
    assert "FAILED xor bool global seq_cst" in capsys.readouterr().out
