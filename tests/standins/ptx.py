"""An interpreter of the PTX that we emit. Threads take turns between memory accesses; orders are not modelled."""

import math
import re
from functools import lru_cache

from tests.standins import numbers
from tests.standins.driver import interleave

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INTEGER = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}",
    "neg": "-{0}", "abs": "abs({0})", "min": "min({0}, {1})", "max": "max({0}, {1})", "mov": "{0}", "cvta": "{0}",
    "shl": "{0} << min({1}, 64)", "shr": "{0} >> {1}", "div": "quotient({0}, {1})",
    "rem": "{0} - quotient({0}, {1}) * {1}", "popc": "{0}.bit_count()", "clz": "{bits} - {0}.bit_length()",
    "brev": "reverse({0}, {bits})", "bfe": "{0} >> {1} & (1 << {2}) - 1",
    "bfi": "{1} & ~((1 << {3}) - 1 << {2}) | ({0} & (1 << {3}) - 1) << {2}",
}  # fmt: skip
_FLOAT = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "divide({0}, {1})", "rcp": "divide(1, {0})",
    "sqrt": "sqrt({0})", "fma": "FMA[{bits}]({0}, {1}, {2})", "neg": "-{0}", "abs": "abs({0})",
    "copysign": "math.copysign({1}, {0})", "min": "extreme(min, {0}, {1})", "max": "extreme(max, {0}, {1})",
}  # fmt: skip
_ROUNDINGS = {"rni": "round", "rzi": "math.trunc", "rmi": "math.floor", "rpi": "math.ceil"}
_WIDTHS = {"%p": 1, "%rs": 16, "%r": 32, "%rd": 64}


def _bits(kind):
    return 1 if kind == "pred" else 32 if kind.endswith("x2") else int(re.sub(r"\D", "", kind))


class Module:
    def __init__(self, text):
        self.name = re.search(r"\.entry (\w+)", text)[1]
        self.architecture = int(re.search(r"\.target sm_(\d+)", text)[1])
        self.most_threads = int(re.search(r"\.maxntid (\d+)", text)[1])
        parameters = re.findall(r"\.param \.u64 .*?(\w+_param_\d+)", text)
        self.argument_bytes = 8 * len(parameters)
        self.symbols, self.sizes = {name: 8 * at for at, name in enumerate(parameters)}, {"shared": 0, "local": 0}
        for space, bits, name, count in re.findall(r"\.(shared|local) \.align \d+ \.\w(\d+)\s+([\w$]+)\[?(\d*)", text):
            self.symbols[name] = self.sizes[space] + -self.sizes[space] % 16
            self.sizes[space] = self.symbols[name] + int(count or 1) * int(bits) // 8
        self.lines, self.labels, self.blocks = [], {}, {}
        for line in text[text.index("\n{") + 2 :].splitlines():
            for part in line.split("//")[0].split(";"):
                if (part := part.strip()).endswith(":"):
                    self.labels[part[:-1]] = len(self.lines)
                elif re.match("[@a-z]", part := re.sub(r"^[{}]\s*", "", part)):
                    self.lines.append(part)

    def block(self, start):
        """A Python function for the instructions up to the next at which another thread may take over."""
        if start not in self.blocks:
            code, at = [], start
            while at < len(self.lines):
                guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", self.lines[at]).groups()
                if code and re.match(r"atom|red|(ld|st)\..*(global|shared)", name):
                    break
                at += 1
                statement = self.translate(name.split("."), re.findall(r"\{.*?\}|[^,\s]+", rest), at)
                code.append(f"if {self.read(guard)}: {statement}" if guard else statement)
                if statement.startswith("return") and not guard:
                    break
            names = vars(numbers) | {"math": math}
            exec("def block(r, t):\n" + "".join(f" {line}\n" for line in code) + f" return {at}", names)
            self.blocks[start] = names["block"]
        return self.blocks[start]

    def read(self, operand, kind="b64"):
        if operand.startswith("!"):
            return f"(1 - {self.read(operand[1:])})"
        if operand.startswith("["):
            base, _, offset = operand[1:-1].partition("+")
            return f"({self.read(base)} + {offset or 0} & {2**64 - 1})"
        if re.match(r"0[fd]", operand):
            value = str(int(operand[2:], 16))
        elif re.match(r"-?\d", operand):
            value = str(int(operand.rstrip("U"), 0) % (1 << _bits(kind)))
        else:
            value = str(self.symbols.get(operand, f"r.get('{operand}', 0xBAD)"))
        if "f" in kind:
            return f"to_float({value}, '{kind}')"
        return f"signed({value}, {_bits(kind)})" if kind[0] == "s" else f"({value} & {2 ** _bits(kind) - 1})"

    def write(self, operand, value):
        return f"r['{operand}'] = ({value}) & {2 ** _WIDTHS.get(operand.rstrip('0123456789'), 64) - 1}"

    def translate(self, parts, operands, following):
        op, kind, read = parts[0], parts[-1], self.read
        if op in ("bra", "ret"):
            return f"return {self.labels[operands[0]] if operands else None}"
        if op == "fence":
            return "pass"
        if op in ("bar", "barrier"):
            return f"return t.meet({read(operands[0], 'b32') if 'warp' in parts else None}, {following})"
        if op == "shfl":
            taken = f"{read(operands[1])}, {read(operands[2])} & 31"
            return f"return t.meet({read(operands[4], 'b32')}, {following}, '{operands[0]}', {taken})"
        if op == "vote":
            return f"return t.meet({read(operands[2], 'b32')}, {following}, '{operands[0]}', {read(operands[1])})"
        if op in ("ld", "st", "atom", "red"):
            return self.access(parts, [each.strip("{}").split(", ") for each in operands])
        result, bits = operands[0], _bits(kind)
        if op == "mov" and "{" in "".join(operands):
            pieces = operands[result[0] != "{"].strip("{}").replace(" ", "").split(",")
            width = bits // len(pieces)
            if result[0] == "{":
                return "; ".join(
                    self.write(each, f"{read(operands[1])} >> {k * width} & {2**width - 1}")
                    for k, each in enumerate(pieces)
                )
            return self.write(
                result, " | ".join(f"{read(each, f'b{width}')} << {k * width}" for k, each in enumerate(pieces))
            )
        if op == "selp":
            return self.write(
                result, f"{read(operands[1], f'b{bits}')} if {read(operands[3])} else {read(operands[2], f'b{bits}')}"
            )
        if op == "prmt":
            picks = f"[{read(operands[1], kind)} | {read(operands[2], kind)} << 32, {read(operands[3])}]"
            return self.write(result, f"t.permute(*{picks})")
        values = [read(each, kind) for each in operands[1:]]
        return self.write(result, self.compute(parts, values, operands))

    def compute(self, parts, values, operands):
        op, kind, bits = parts[0], parts[-1], _bits(parts[-1])
        if op == "setp":
            a, b = values
            unordered = f"({a} != {a} or {b} != {b})" if "f" in kind else "False"
            if parts[1] in ("nan", "num"):
                return f"{unordered} == {parts[1] == 'nan'}"
            return f"{parts[1].endswith('u')} if {unordered} else {a} {_COMPARISONS[parts[1][:2]]} {b}"
        if op == "cvt":
            wanted, value = parts[-2], values[0]
            if parts[1] in _ROUNDINGS:
                value = f"rounded({value}, {_ROUNDINGS[parts[1]]})"
            if "f" in wanted:
                return f"{'to_bits' if 'f' in kind else 'from_integer'}({value}, '{wanted}')"
            low = -(1 << _bits(wanted) - 1) * (wanted[0] == "s")
            value = f"to_integer({value}, {low}, {low + (1 << _bits(wanted)) - 1})" if "f" in kind else value
            return f"signed({value}, {_bits(wanted)})" if low else f"{value} & {2 ** _bits(wanted) - 1}"
        if "f" in kind and op != "mov":
            is_exact = op in ("neg", "abs", "copysign", "min", "max") or parts[1] == "rn"
            assert is_exact or op in ("add", "sub"), "this may be fused or inexact"  # a long sum may be regrouped
            nan = f"math.nan if {values[0]} != {values[0]} or {values[-1]} != {values[-1]} else " * ("NaN" in parts)
            return f"to_bits({nan}{_FLOAT[op].format(*values, bits=bits)}, '{kind}')"
        if op in ("mul", "mad"):
            addend = self.read(operands[3]) if op == "mad" else 0
            return f"({values[0]} * {values[1]} >> {bits * (parts[1] == 'hi')}) + {addend}"
        if op == "shf":
            count = f"({values[2]} & 31)" if "wrap" in parts else f"min({values[2]}, 32)"
            return f"({values[0]} | {values[1]} << 32) " + (f"<< {count} >> 32" if parts[1] == "l" else f">> {count}")
        if op in ("shl", "shr"):
            values[1] = self.read(operands[2], "u32")
        if op == "bfe" and kind[0] == "s":
            return f"signed({values[0]} >> {values[1]}, {values[2]})"
        return _INTEGER[op].format(*(values if "f" not in kind else [self.read(operands[1])]), bits=bits)

    def access(self, parts, operands):
        op, kind, read = parts[0], parts[-1], self.read
        space, size = next(each for each in parts if each in ("param", "global", "shared", "local")), _bits(kind) // 8
        results, ((address,), *inputs) = (operands[0], operands[1:]) if op in ("ld", "atom") else ([], operands)
        count = max(map(len, operands))
        code = [f"m = t.span('{space}', {read(address)}, {count * size})"]
        for k in range(count):
            cell, values = f"m[{k * size}:{(k + 1) * size}]", [read(each[k], f"b{8 * size}") for each in inputs]
            code.append(f"old = int.from_bytes({cell}, 'little', signed={op == 'ld' and kind[0] == 's'})")
            if op != "ld":
                action = next(
                    (
                        each
                        for each in parts
                        if each in ("add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec")
                    ),
                    0,
                )
                new = f"updated('{action}', '{kind}', old, {', '.join(values)})" if action else values[0]
                if (action, kind, space) == ("add", "f32", "global"):
                    new = f"flushed(updated('add', 'f32', flushed(old), flushed({values[0]})))"
                code.append(f"{cell} = {new}.to_bytes({size}, 'little')")
            code += [self.write(results[k], "old")] if results else []
        return "; ".join(code)

    def run(self, memory, blocks, threads, arguments):
        def make_group(block, ready):
            spaces = {"param": memoryview(arguments), "shared": memoryview(bytearray(b"\xcd") * self.sizes["shared"])}
            group = [Thread(self, memory, spaces, ready, {"%tid.x": k, "%ctaid.x": block}) for k in range(threads)]
            teams = [Team(group[k : k + 32]) for k in range(0, threads, 32)], Team(group)
            for k, thread in enumerate(group):
                thread.teams = teams[1], teams[0][k // 32]
            return group

        interleave(make_group, blocks)


class Team:
    def __init__(self, members):
        self.members, self.alive, self.waiting = members, len(members), {}

    def release(self):
        """As on the hardware, threads that have exited are not waited for."""
        if self.waiting and len(self.waiting) == self.alive:
            assert len({entry[0] for entry in self.waiting.values()}) == 1, "threads wait at different places"
            values = {thread.registers["%tid.x"] % 32: entry[2] for thread, entry in self.waiting.items()}
            for thread, (_, result, _, lane) in self.waiting.items():
                if result:
                    thread.registers[result] = (
                        sum(bit << k for k, bit in values.items()) if lane is None else values[lane]
                    )
                thread.ready.append(thread)
            self.waiting = {}


class Thread:
    def __init__(self, module, memory, spaces, ready, registers):
        self.module, self.memory, self.ready, self.registers = module, memory, ready, registers
        self.spaces = spaces | {"local": memoryview(bytearray(module.sizes["local"]))}
        self.at, self.ended = 0, False

    def step(self):
        following = self.module.block(self.at)(self.registers, self)
        if following is None:
            self.ended = True
            for team in self.teams:
                team.alive -= 1
                team.release()
        elif following >= 0:
            self.at = following
            return True
        return False

    def meet(self, mask, following, result=None, value=0, lane=None):
        """`mask` is None for the whole group. Otherwise it must name every lane that has not exited."""
        self.at, team = following, self.teams[mask is not None]
        if mask is not None and mask != 0xFFFF_FFFF:
            assert all(mask >> k & 1 or each.ended for k, each in enumerate(team.members)), "a lane is not in the mask"
        team.waiting[self] = following, result, value, lane
        team.release()
        return -1

    def span(self, space, address, size):
        assert address % size == 0, "misaligned"
        if space == "global":
            return self.memory.span(address, size)
        assert address + size <= len(self.spaces[space]), f"outside {space} memory"
        return self.spaces[space][address : address + size]

    @staticmethod
    def permute(pool, selector):
        picks = [(pool >> 8 * (selector >> 4 * k & 7) & 255, selector >> 4 * k & 8) for k in range(4)]
        return sum((255 * (byte >> 7) if spread else byte) << 8 * k for k, (byte, spread) in enumerate(picks))


parse = lru_cache(64)(Module)
