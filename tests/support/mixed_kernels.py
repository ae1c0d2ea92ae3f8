"""Seeded random kernels over several types and arrays, whose text also runs as plain Python.

Each variable keeps one type, so every operation rounds as NumPy's does. What is summed in an open order is whole
numbers. So a kernel must give Python's very bits.
"""

import random

import numpy as np

TYPES = {"x": "float64", "y": "float32", "p": "int64", "q": "int32", "r": "uint8"}
OWN = {name: f"own_{name}" for name in TYPES}  # an array for each type, with an element for each work-item
PARAMETERS = ", ".join([*OWN.values(), "rows, table, index, sums, least, counts, ranks"])
SLOTS = 300
SHORT_ROWS, LONG_ROWS = (3, 5, 17), (40, 256, 257, 300)


def arguments(seed, size, width):
    """By name, in the order of `PARAMETERS`."""
    draw = np.random.default_rng(seed)
    own = {OWN[name]: draw.uniform(0 if name == "r" else -9, 9, size).astype(kind) for name, kind in TYPES.items()}
    index = draw.integers(-SLOTS, SLOTS, size)
    index[size // 3 : size // 2] = 7  # a run, for the strategies that merge those
    return own | {
        "rows": draw.integers(-9, 9, (size, width)).astype("f4"),
        "table": draw.integers(-9, 9, (SLOTS, width)).astype("f4"),
        "index": index,
        "sums": np.zeros((SLOTS, width)),
        "least": np.zeros(SLOTS, "i4"),
        "counts": np.zeros(SLOTS, "i8"),
        "ranks": np.full(size, -1),
    }


class Writer:
    def __init__(self, seed, kinds):
        """`kinds` names the methods that write statements."""
        self.random, self.kinds, self.loops = random.Random(seed), kinds, 0
        self.choose = self.random.choice

    def name(self):
        return self.choose(list(TYPES))

    def leaf(self, name):
        other = self.name()
        converted = f"np.{TYPES[name]}({other})" if name in "xy" or other not in "xy" else f"{OWN[name]}[i]"
        return self.choose([name, name, f"{OWN[name]}[i]", converted, f"np.{TYPES[name]}(abs(table[index[i], 0]))"])

    def value(self, name, depth=2):
        if not depth:
            return self.leaf(name)
        a, b = self.value(name, depth - 1), self.leaf(name)
        return self.choose([
            *(f"({a} {op} {b})" for op in ("+-*" if name in "xy" else "+-*^")),
            f"({a} / 4)" if name in "xy" else f"({a} // 3)",
            f"({a} if {self.condition()} else {b})",
            f"max({a}, {b})",
            f"abs({a})",
        ])  # fmt: skip

    def condition(self):
        a, b = self.name(), self.name()
        return self.choose([f"{a} > 2", f"{a} < {b}", f"{OWN[a]}[i] > 0.5", "q & 1", f"{a} > 1 and {OWN[b]}[i] < 4"])

    def block(self, depth, in_loop=False):
        kinds = [
            self.choose([*self.kinds, *["branch", "loop"] * (depth > 0)]) for _ in range(self.random.randint(1, 3))
        ]
        lines = [line for kind in kinds for line in getattr(self, kind)(depth, in_loop)]
        return ["    " + line for line in lines]

    def branch(self, depth, in_loop):
        jump = [f"    {self.choose(['break', 'continue'] if in_loop else ['return'])}"] * (self.random.random() < 0.15)
        otherwise = ["else:", *self.block(depth - 1, in_loop)] if self.random.random() < 0.4 else []
        return [f"if {self.condition()}:", *self.block(depth - 1, in_loop), *jump, *otherwise]

    def loop(self, depth, in_loop):
        self.loops += 1
        k, body = f"k{self.loops}", self.block(depth - 1, True)
        return self.choose([
            [f"for {k} in range(3):", f"    p += {k}", *body],
            [f"for {k} in range(q % 4):", *body],
            [f"{k} = r % 3", f"while {k} > 0:", f"    {k} -= 1", *body],
        ])  # fmt: skip

    def scalars(self, depth, in_loop):
        return [f"{(name := self.name())} = {self.value(name)}"]

    def memory(self, depth, in_loop):
        name = self.name()
        own, value = f"{OWN[name]}[i]", self.value(name, 1)
        swap = f"{own}, {name} = {name}, {own}"
        return self.choose([
            [f"{own} = {value}"],
            [f"{own} += {value}"],
            [f"if {self.condition()}:", f"    {swap}"],
            [f"if {self.condition()}:", f"    {name} = {own}", f"    {own} = {value}"],
        ])  # fmt: skip

    def arithmetic(self, depth, in_loop):
        """Reads and writes no array."""
        name = self.choose("xypq")
        return [f"{name} = {name} {self.choose('+-*')} {self.random.randint(1, 3)}"]

    def row(self, depth, in_loop):
        return self.choose([
            ["rows[i] = np.minimum(rows[i] + table[index[i]], 9)"],
            ["y += ((rows[i] - table[q % 5]) ** 2).sum()"],
            ["x -= rows[i] @ table[index[i]]"],
            ["p += np.abs(rows[i] - r % 3).argmax()"],
            ["y += np.where(rows[i] > q % 4, rows[i], 1)[1:].sum()"],
            ["for column in range(rows.shape[1]):", "    x += table[2, column] * rows[i, column]"],
            ["rows[i, p % 3] = table[0, 1]"],
        ])  # fmt: skip

    def row_value(self, depth=2):
        """A row of whole numbers, as long as `rows[i]`."""
        if not depth:
            return self.choose(["rows[i]", "table[index[i]]", "rows[i, ::-1]"])
        a, b = self.row_value(depth - 1), self.row_value(0)
        return self.choose([
            f"np.sort({a})", f"np.cumsum({a}) % 9", f"np.roll({a}, q)", f"np.flip({a})", f"({a}).copy()",
            f"({a})[np.argsort({b}, stable=True)]", f"np.diff({a}, prepend={b}[0])", f"({a} - {b})",
            f"({a} if {self.condition()} else {b})", f"np.array([e + 1 for e in {a}])",
        ])  # fmt: skip

    def everyday(self, depth, in_loop):
        a, b = self.row_value(), self.row_value(1)
        return self.choose([
            [f"rows[i] = np.clip({a}, -9, 9)"],
            ["rows[i, r % 2 + 1 :] = rows[i, : -1 - int(r % 2)]"],
            [f"rows[i][{a} > 2] = q % 5"],
            [f"y += ({a})[{b} > 0].sum()"],
            [f"x += np.median(({a})[r % 3 :]) + np.partition({b}, 1)[1]"],
            [f"p += np.count_nonzero({a}) + len(np.unique({b}))"],
            [f"x += np.einsum('j,j', {a}, {b}) + sorted({b})[-1]"],
            ["t = np.zeros(q % 40 + 1)", f"t[r % len(t)] = ({a})[0]", "x += t @ np.arange(len(t))"],
            [f"stack = [e for e in {a} if e > 3]", "while stack:", "    y = y / 2 + stack.pop()"],
        ])  # fmt: skip

    def shared(self, depth, in_loop):
        """The updates of one array have one first index, so that the rows can have owners."""
        whole = f"{self.choose('pqr')} % 7"
        return self.choose([
            [f"fa.atomic.add(sums, (index[i], 1), {whole})"],
            [f"sums[index[i], p % 3] += {whole}"],
            [f"sums[index[i], 0] = sums[index[i], 0] - {whole}"],
            ["fa.atomic.min(least, index[i], q)"],
            ["least[index[i]] = min(least[index[i]], q)"],
            ["if q < least[index[i]]:", "    least[index[i]] = q"],
        ])  # fmt: skip

    def shared_row(self, depth, in_loop):
        return [self.choose(["sums[index[i]] += table[i % 9]", "fa.atomic.sub(sums, index[i], table[3] * (r % 3))"])]


def source(seed, kinds, first=()):
    """The text of `work(i, ...)`, which starts with the lines `first`."""
    writer = Writer(seed, kinds)
    start = [f"{name} = {own}[i]" for name, own in OWN.items()]
    body = [line for _ in range(2) for line in writer.block(2)]
    end = [f"{own}[i] += {name}" for name, own in OWN.items()]
    lines = [*(f"    {line}" for line in (*start, *first)), *body, *(f"    {line}" for line in end)]
    return f"def work(i, {PARAMETERS}):\n" + "\n".join(lines) + "\n"


class SmoothWriter(Writer):
    """For gradients: float64 throughout, with values that stay moderate and a kink only where a condition has one."""

    def name(self):
        return self.choose("xyz")

    def leaf(self, name):
        return self.choose([self.name(), self.name(), "a[i]", "b[i]", "w[index[i]]"])

    def value(self, name, depth=2):
        a, b = self.leaf(name), self.leaf(name)
        return self.choose(
            [f"np.sin({a} * {b})", f"0.5 * {a} - 0.3 * {b}", f"np.tanh({a}) * {b}", f"{a} / (2 + {b} ** 2)"]
        )

    def condition(self):
        return self.choose([f"{self.leaf('')} > 0.137", "index[i] % 3", f"{self.name()} < 0.41 and i % 5"])

    def loop(self, depth, in_loop):
        self.loops += 1
        return [f"for k{self.loops} in range({self.choose(['2', 'i % 4'])}):", *self.block(depth - 1, True)]

    def memory(self, depth, in_loop):
        own, name = self.choose(["a[i]", "b[i]"]), self.name()
        return self.choose([
            [f"if {self.condition()}:", f"    {own} = {self.value(name)}"],
            [f"if {self.condition()}:", f"    {own}, {name} = {name}, {own}"],
            [f"{own} *= np.cos({name})"],
        ])  # fmt: skip

    def shared(self, depth, in_loop):
        value = self.value("")
        return [self.choose([f"sums[index[i]] += {value}", f"fa.atomic.sub(sums, i % 3, {value})"])]


def smooth_body(seed):
    """The body of a kernel of `a, b, w, sums, index`."""
    writer = SmoothWriter(seed, ["scalars", "memory", "memory", "shared"])
    lines = [line.removeprefix("    ") for _ in range(2) for line in writer.block(2)]
    return "\n".join(["x, y, z = a[i], b[i], w[index[i]]", *lines, "a[i] += x * y + z"])
