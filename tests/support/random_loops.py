"""Seeded loops with every kind of dependence, over the arrays of `tests.support.loops.data`.

All values are small whole numbers, so that a float sum is the same in any order.
"""

# ruff: noqa: E501

import random

START = "s, t, c, best, at, last, found = 0, 0.0, 0, {best}, -1, 0, False"
ALIASES = ["u, v = out, y", "u, v = out, y", "u = v = out", "u, v = out[::-1], out", "u, v = x, out"]
HEADS = [
    *["for i in range(n):"] * 4,
    "for i in range(2, n - 2):",
    "for i in range(n - 1, -1, -1):",
    "for i in range(0, n, 3):",
    "for i, _ in enumerate(k):",
]


class Writer:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0
        self.choose = self.random.choice
        # Most loops keep to a few kinds of statement, or hardly any would run in parallel.
        kinds = [self.own, self.own, self.scatter, self.total, self.choice, self.counter, self.running, self.carried]
        self.kinds, self.is_wild = self.random.sample(kinds, self.choose([1, 2, 2, 3])), self.random.random() < 0.4

    def tame(self, usual, wild):
        return self.choose(wild if self.is_wild and self.random.random() < 0.3 else usual)

    def index(self):
        return self.tame(["i"], ["i - 1", "k[i]", "n - 1 - i", "i // 2", "(i + 1) % n", "0", "c % n", "-i"])

    def value(self):
        usual = ["k[i]", "x[i]", "y[i]", "q[i]", "i % 7", "2", "e", "m[i % 30, k[i] % 6]"]
        wild = [f"u[{self.index()}] % 5", f"v[{self.index()}] % 5", "s % 5", "last", "h[k[i]] % 3", "at", "c % 3"]
        return self.tame(usual, wild)

    def condition(self):
        return self.choose([f"{self.value()} > 2", f"{self.value()} < {self.value()}", "k[i] & 1 and x[i] < 3"])

    def own(self):
        return [self.choose([f"u[{self.index()}] = {self.value()}", f"u[{self.index()}] += {self.value()}"])]

    def scatter(self):
        value, place = self.value(), self.tame(["k[i]", "k[i] - 8", "3"], ["i % 8", "k[i - 1]"])
        return self.tame(
            [[f"h[{place}] += int({value})"], [f"w[{place}, 1] -= {value}"], [f"w[{place}, 2] = max(w[{place}, 2], {value})"]],
            [[f"h[{place}] = int({value})"], [f"h[{place}] ^= i"], [f"if {value} > w[{place}, 2]:", f"    w[{place}, 2] = i % 9"], [f"h[{place}] = 1"]],
        )  # fmt: skip

    def total(self):
        value = self.value()
        return [self.tame(
            [f"s += int({value})", f"t = {value} + t", f"t = t - {value} + 1", f"found = found or {self.condition()}", f"last = {value}"],
            ["s = 0", f"s = int({value}) - s", "s ^= i", "t = max(t, 3.0)", "s, c = c, s", "found = not found", "t += t % 2"],
        )]  # fmt: skip

    def choice(self):
        value, test = self.value(), self.tame(["<"], ["<=", ">", "!="])
        return self.tame(
            [[f"if {value} {test} best:", f"    best, at = {value}, i"], [f"d = {value}", "if best > d:", "    at = i", "    best = d"]],
            [[f"best = min({value}, best)"], [f"if {value} < best:", "    at = i"], ["if at < 0:", "    at = i"], ["at = i"],
             [f"if {value} < best:", f"    best = {value} - 1"], [f"if {value} < best:", f"    best = {value}", "    if k[i]:", "        at = i"]],
        )  # fmt: skip

    def counter(self):
        store = f"order[c] = {self.choose(['i', 'k[i]'])}"
        return self.tame(
            [[store, "c += 1"], ["p = c", "c = c + 1", "order[p] = i"], ["order[start[k[i]]] = i", "start[k[i]] += 1"]],
            [[store], ["c += 1", store], ["c -= 1"], [store, f"if {self.condition()}:", "    c += 1"], ["order[c + 1] = i", "c += 1"],
             ["order[h[k[i]]] = i", "h[k[i]] += 1"], ["order[i] = 5"], ["p = c", store, "c += 1", "if k[i] > 5:", "    c = p"]],
        )  # fmt: skip

    def running(self):
        return [f"s += int({self.value()})", f"u[{self.index()}] = s % 9"][:: self.choose([1, -1])]

    def carried(self):
        return self.choose([["u[i] = last", f"last = {self.value()}"], ["u[i] = v[i - 1] % 7 + 1"], ["e = k[i] + 1"]])

    def block(self, depth):
        lines = []
        for _ in range(self.random.randint(1, 2)):
            kind = self.choose(["plain"] * 3 + ["branch", "branch", "loop"] * (depth > 0))
            if kind == "plain":
                lines += self.choose(self.kinds)()
            elif kind == "branch":
                jump = self.tame([[], [], [], ["    continue"]], [["    break"], ["    return s, t, i"]])
                otherwise = ["else:", *self.block(depth - 1)] * (self.random.random() < 0.3)
                lines += [f"if {self.condition()}:", *self.block(depth - 1), *jump, *otherwise]
            else:
                self.loops += 1
                j = f"j{self.loops}"
                head = self.choose([[f"for {j} in range(2):"], [f"for {j} in range(k[i] % 3):"], [f"{j} = k[i] % 3", f"while {j}:", f"    {j} -= 1"]])  # fmt: skip
                lines += [*head, *self.block(depth - 1)]
        return ["    " + line for line in lines]


def body(seed):
    writer = Writer(seed)
    start = [START.format(best=writer.choose(["np.inf", "5", "x[0]"])), writer.tame(ALIASES[:1], ALIASES)]
    loop = [writer.choose(HEADS), "    e = x[i] + 1", *writer.block(2)]
    names = ["s", "t", "c", "best", "at", "last", "found", *writer.choose([[], [], ["i"], ["e"]])]
    return "\n".join((*start, *loop, f"return {', '.join(names)}"))
