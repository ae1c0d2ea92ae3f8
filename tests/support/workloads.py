"""Inputs and kernels on which a strategy is compared with the plain variant."""

import numpy as np

from fetchadd._model.atomics import Op
from tests.support.programs import kernel_of
from tests.support.values import assert_same, awkward

SHAPES = {
    "conditional": "if values[i] > 0:\n    fa.atomic.add(a, index[i], values[i])",
    "early return": "if values[i] == 3:\n    return\nfa.atomic.sub(a, index[i], 2)",
    "two updates": "fa.atomic.add(a, index[i], 1)\nfa.atomic.sub(a, index[-1 - i], values[i])",
    "one slot": "fa.atomic.add(a, 1, values[i])",
    "one slot, sometimes": "if values[i] < 0:\n    fa.atomic.max(a, -1, i)",
    "computed": "fa.atomic.add(a, int(index[i] * 0.37), values[i] * i)",
    "huge float": "fa.atomic.add(a, int(index[i] * 1e9) % len(a), 1)",
    "inner loop": "for k in range(values[i]):\n    fa.atomic.add(a, (index[i] + k) % len(a), k)",
    "long inner loop": "if i < 9:\n    for k in range(len(index) // 9):\n        fa.atomic.add(a, index[k], i)",
    "tuple": "fa.atomic.add(a, index[i] % (len(a) - 1), (values[i], 1))",
    "indirect": "fa.atomic.xor(a, index[values[i]], i)",
    "barrier": "fa.atomic.add(a, index[i], 1)\nfa.barrier()\nfa.atomic.add(a, 0, values[i])",
}


def indices(random, slots, count):
    """Stretches of uniform, hot, sorted and constant indices, a few of them negative."""
    uniform = random.integers(0, slots, count)
    kinds = [uniform, uniform % 3, np.sort(uniform), np.full(count, slots - 1), np.sort(uniform) // 64]
    index = np.choose(np.arange(count) // max(count // 23, 1) % len(kinds), kinds)
    return index - slots * (random.random(count) < 5 / count)


def terms(random, op, dtype, count, density=1):
    """Values whose result does not depend on their order: float sums and products never round."""
    if dtype.is_float and op in (Op.ADD, Op.SUB, Op.MUL):
        signs = random.choice([-1, 1], count)
        return (signs if op is Op.MUL else signs * (random.random(count) < density)).astype(dtype.numpy)
    values = awkward(random, dtype.numpy, count)
    return values | 1 if op is Op.MUL else values


def compare_with_plain(body, size, target, index, values, saying, device="cpu"):
    fast, expected = kernel_of("a, index, values", body), target.copy()
    assert saying in fast.explain(size, target, index, values, target=getattr(device, "target", None))
    kernel_of("a, index, values", body, privatize=False).launch(size, expected, index, values)
    fast.launch(size, target, index, values, device=device)
    assert_same(target, expected, body)
