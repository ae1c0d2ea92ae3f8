"""Compiled code on disk: one checksummed file for each entry, put in place by a rename.

The cache is disposable. Whatever goes wrong with it is a miss.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from fetchadd._codegen.llvm import VERSION


class Entry:
    """The `repr` of `key` must tell apart all that the contents depend on, other than the compiler itself."""

    def __init__(self, *key: object) -> None:
        self.name = hashlib.sha256(repr((_compiler_digest(), VERSION, key)).encode()).hexdigest()
        self.path = Path(os.environ.get("FETCHADD_CACHE_DIR") or _usual_folder()) / self.name

    def read(self) -> bytes | None:
        with suppress(OSError):
            found = self.path.read_bytes()
            if found[:32] == _checksum(self.name, found[32:]):
                return found[32:]
        return None

    def write(self, contents: bytes) -> None:
        draft = self.path.with_suffix(f".{os.urandom(8).hex()}")
        with suppress(OSError):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(_checksum(self.name, contents) + contents)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


def cached(build: Callable[[], bytes], *key: object) -> bytes:
    """Gives the contents of the `Entry` for a key, and builds them if there are none."""
    if (code := (entry := Entry(*key)).read()) is None:
        entry.write(code := build())
    return code


def _usual_folder() -> str:
    import platformdirs  # which is slow to import, and is not needed with a folder of the user's choice

    return platformdirs.user_cache_dir("fetchadd")


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _compiler_digest() -> str:
    digest = hashlib.sha256()
    for folder, inner, names in os.walk(Path(__file__).parent.parent):  # `rglob` takes twice as long
        inner[:] = sorted(each for each in inner if each != "__pycache__")
        for name in sorted(each for each in names if each.endswith((".py", ".ll"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()
