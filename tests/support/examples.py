"""The examples, each of which checks its own answer. `run(device, step)` shrinks its input by `step`."""

import importlib

NAMES = ["hough", "block_histogram", "word_count", "breadth_first", "last_group", "cloud_in_cell"]


def run_small(name, device):
    importlib.import_module(f"examples.{name}").run(device, 24)
