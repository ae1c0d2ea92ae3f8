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


def cached(build: Callable[[], bytes], *key: object) -> bytes:
    """The `repr` of `key` must tell apart all that `build` depends on, other than the compiler itself."""
    name = hashlib.sha256(repr((_compiler_digest(), VERSION, key)).encode()).hexdigest()
    path = Path(os.environ.get("FETCHADD_CACHE_DIR") or _usual_folder()) / name
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == _checksum(name, entry[32:]):
            return entry[32:]
    code = build()
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(name, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return code


def _usual_folder() -> str:
    import platformdirs  # which is slow to import, and is not needed with a folder of the user's choice

    return platformdirs.user_cache_dir("fetchadd")


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache
def _compiler_digest() -> str:
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parent.parent)):  # `rglob` takes twice as long
        for name in sorted(each for each in names if each.endswith((".py", ".ll"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()
