"""Counts the words of Python's language reference in a lock-free hash table, with one work-item for each byte."""

import re
from collections import Counter
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import fetchadd as fa

EMPTY = -1


def letter(text: Any, at: int) -> bool:
    return 0 <= at < len(text) and 97 <= text[at] <= 122


def same_word(text: Any, a: int, b: int, length: int) -> bool:
    for k in range(length):
        if not letter(text, a + k) or text[a + k] != text[b + k]:
            return False
    return not letter(text, a + length)


@fa.kernel
def count_words(keys: Any, counts: Any, text: Any) -> None:
    start = fa.global_id()
    if not letter(text, start) or letter(text, start - 1):
        return
    length, slot = 0, np.uint32(0)
    while letter(text, start + length):
        slot = (slot ^ text[start + length]) * 16777619
        length += 1
    while True:
        # A key is where its word stands in the text, which never changes, so claiming a slot needs no ordering.
        slot %= len(keys)
        owner = fa.atomic.compare_exchange(keys, slot, EMPTY, start)
        if owner == EMPTY or same_word(text, owner, start, length):
            fa.atomic.add(counts, slot, 1)
            return
        slot += 1


def run(device: Any = None, step: int = 1) -> str:
    text = " ".join(topics.values()).lower().encode()
    text = text[: len(text) // step**2]
    keys, counts = np.full(len(text) // 2 + 1, EMPTY, np.int32), np.zeros(len(text) // 2 + 1, np.int32)
    count_words.launch(len(text), keys, counts, text, device=device)
    word, used = re.compile(b"[a-z]+"), keys != EMPTY
    found = [(word.findall(text, at, at + 99)[0], count) for at, count in zip(keys[used], counts[used], strict=True)]
    assert sorted(found) == sorted(Counter(word.findall(text)).items())
    return f"{counts.sum():,} words, {len(found):,} of them different. collections.Counter agrees."


if __name__ == "__main__":
    print(run())
