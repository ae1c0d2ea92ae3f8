"""Seeded random kernels over int64 variables. They have no races, so every schedule gives one answer."""

import random

VARIABLES = "xyz"


class Writer:
    """Without `groups`, the text also runs as plain Python on NumPy scalars."""

    def __init__(self, seed, groups):
        self.random, self.groups, self.names = random.Random(seed), groups, 0
        self.choose = self.random.choice

    def value(self, names, depth=2):
        if not depth:
            return self.choose(names)
        a, b, small = (
            self.value(names, depth - 1),
            self.value(names, self.random.randrange(depth)),
            self.choose((2, 3, 7)),
        )
        forms = [f"({a} {self.choose('+-*^&|')} {b})"] * 3 + [
            f"({a} {self.choose(('//', '%', '>>', '+'))} {small})"
        ] * 2
        return self.choose([*forms, f"({a} if {self.condition(names)} else {b})", f"min({a}, {b})", f"abs({a})"])

    def condition(self, names):
        a, b, c = (self.choose(names) for _ in range(3))
        return self.choose(
            [f"{a} % 3 == 1", f"{a} < {b}", f"{a} <= {b} < {c}", f"{a} & 1 and not {b} & 2", f"{a} > 9 or {c} & 4"]
        )

    def block(self, depth, uniform, loop=None):
        """In `uniform` code the whole group runs together. `loop` says whether the enclosing loop, if any, is such."""
        return [
            "    " + line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, uniform, loop)
        ]

    def statement(self, depth, uniform, loop):
        own, agreed = [*VARIABLES, "u"], ["u", "n"]
        variable = self.choose(VARIABLES)
        kind = self.choose(["assign"] * 2 + ["jump"] + ["if", "for", "while"] * (depth > 0) + ["group"] * 3 * uniform)
        together = uniform and self.random.random() < 0.6
        names = agreed if together else own
        if kind == "assign":
            update = "add(totals, x % 5, y)" if self.groups else None
            forms = [f"{variable} = {self.value(own)}", f"{variable} += {self.value(own, 1)}", "x, y = y, x + 1"]
            return [self.choose(forms + [f"fa.atomic.{update}", "mine[x % 3] = z; z = mine[y % 3]"] * self.groups)]
        if kind == "group":
            return self.choose([
                ["tile[me] = x", "fa.barrier()", f"{variable} += tile[(me + y) % len(tile)]", "fa.barrier()"],
                [f"u = {self.value(agreed, 1)} + 1"],
                [f"{variable} ^= fa.subgroup.shuffle(y, z % 40)"],
                [f"{variable} += fa.subgroup.sum(x) + fa.popcount(fa.subgroup.ballot(y & 1)) + fa.subgroup.lane()"],
            ])  # fmt: skip
        if kind == "jump":
            # Only the whole group may leave code that has barriers.
            jumps = [] if loop is None or (loop and not together) else ["break", "continue"]
            jumps += ["out[i] = x; return"] * (together or not self.groups)
            return [f"if {self.condition(names)}:", f"    {self.choose(jumps)}"] if jumps else ["z -= 1"]
        if kind == "if":
            arms = [self.block(depth - 1, together, loop) for _ in range(3)]
            tail = self.choose(
                [[], ["else:", *arms[1]], [f"elif {self.condition(names)}:", *arms[1], "else:", *arms[2]]]
            )
            return [f"if {self.condition(names)}:", *arms[0], *tail]
        self.names += 1
        k, body, limit = f"k{self.names}", self.block(depth - 1, together, together), f"{self.choose(names)} % 4"
        if kind == "for":
            return [f"for {k} in range({self.choose([limit, f'{limit}, -2, -2', '1, 3'])}):", f"    z += {k}", *body]
        return [f"{k} = {limit}", f"while {k} > 0:", f"    {k} -= 1", *body]


def plain(seed):
    """The source of `work(i, out, data, n)`."""
    writer = Writer(seed, False)
    body = [line for _ in range(3) for line in writer.block(3, False)]
    start = "def work(i, out, data, n):\n    x, y, z, u = data[i], data[-1 - i], np.int64(i), n\n"
    return start + "\n".join(body) + "\n    out[i] = x + 3 * y + 7 * z\n"


def with_groups(seed, group):
    """The source of the kernel `work(out, totals, data, n)`, for groups of that one- or two-axis shape."""
    writer = Writer(seed, True)
    body = [line for _ in range(3) for line in writer.block(3, True)]
    return f"""
@fa.kernel
def work(out, totals, data, n):
    i = fa.global_id(0) * fa.global_size(1) + fa.global_id(1)
    me = fa.local_id(0) * fa.group_size(1) + fa.local_id(1)
    tile, mine = fa.local_array({" * ".join(map(str, group))}, np.int64), fa.private_array(3, np.int64)
    mine[0], mine[1], mine[2] = i, me, 0
    x, y, z, u = data[i], data[-1 - i], np.int64(me), n + fa.group_id()
{chr(10).join(body)}
    if {writer.condition(VARIABLES)}:
        return
    out[i] = x + 3 * y + 7 * z + u
"""
