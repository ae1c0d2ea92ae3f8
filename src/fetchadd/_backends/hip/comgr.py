"""A script: `comgr.py LIBRARY CHIP OBJECT RESULT` links an object with ROCm's code object manager.

It runs in a process of its own, because comgr brings an LLVM that can clash with another and abort.
"""

import ctypes
import sys
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path

# From amd_comgr.h. Version 3 renumbered the actions.
RELOCATABLE, EXECUTABLE = 7, 8
LINK_ACTIONS = {2: 9, 3: 7}


def link(library: ctypes.CDLL, code: bytes, chip: str) -> bytes:
    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, f"amd_comgr_{name}")(*arguments):
            raise OSError(f"amd_comgr_{name} failed for {chip} with status {status}")

    def handle(maker: str, destroyer: str, *arguments: object) -> c_uint64:
        call(maker, *arguments, byref(made := c_uint64()))
        stack.callback(call, destroyer, made)
        return made

    library.amd_comgr_get_version(byref(major := c_size_t()), byref(c_size_t()))
    if major.value not in LINK_ACTIONS:
        raise OSError(f"comgr {major.value} is not a version that fetchadd knows")
    with ExitStack() as stack:
        data = handle("create_data", "release_data", RELOCATABLE)
        action = handle("create_action_info", "destroy_action_info")
        inputs, outputs = (handle("create_data_set", "destroy_data_set") for _ in range(2))
        call("set_data", data, c_size_t(len(code)), code)
        call("set_data_name", data, b"task.o")
        call("data_set_add", inputs, data)
        call("action_info_set_isa_name", action, f"amdgcn-amd-amdhsa--{chip}".encode())
        call("do_action", LINK_ACTIONS[major.value], action, inputs, outputs)
        result = handle("action_data_get_data", "release_data", outputs, EXECUTABLE, c_size_t(0))
        call("get_data", result, byref(size := c_size_t()), None)
        call("get_data", result, byref(size), buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw


if __name__ == "__main__":
    path, chip, source, result = sys.argv[1:]
    Path(result).write_bytes(link(ctypes.CDLL(path), Path(source).read_bytes(), chip))
