"""An interpreter of the gfx90a code that LLVM makes for us, read back from the linked code object.

Waves take turns between memory accesses. Orders, waits and caches are not modelled.
"""

import re
from functools import cache

import numpy as np

from tests.standins import numbers
from tests.standins.driver import SHIFT, interleave
from tests.standins.gfx9_operations import COMPARISONS, OPERATIONS, I, U, each, low

LANES = np.arange(64, dtype=U)
VCC, EXEC = 106, 126
_NAMED = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
    "m0": (124, 1),
}
_SIZES = {"byte": 1, "short": 2, "dword": 4}
_PARTS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)} | {f"BYTE_{k}": (8 * k, 8) for k in range(4)}
_ATOMICS = {"swap": "exch", "wrxchg": "exch", "cmpswap": "cas", "cmpst": "cas", "pk_add": "add"}


@cache
def _register(text):
    """The bank, first number and count."""
    if found := re.fullmatch(r"([vsa])(?:(\d+)|\[(\d+):(\d+)\])", text):
        first = int(found[2] or found[3])
        return "s" if found[1] == "s" else "v", first + 256 * (found[1] == "a"), int(found[4] or first) - first + 1
    return ("s", *_NAMED[text]) if text in _NAMED else None


@cache
def _bare(text):
    return re.sub(r"^(-?\||neg\(|sext\(|-(?=[vs]))|[|)]$", "", text)


@cache
def _literal(text, kind):
    if "." in text:
        return np.full(64, numbers.to_bits(float(text), f"f{max(int(kind[1:]), 16)}"), U)
    value = int(text, 0)
    value = value << 32 if kind == "f64" and "x" in text and value < 1 << 32 else value
    return np.full(64, (numbers.signed(value, 32) if kind == "i64" else value) % 2**64, U)


class Module:
    def __init__(self, listing, metadata):
        def fact(name):
            return int(re.search(rf"\.{name}:\s+(\d+)", metadata)[1])

        self.name = re.search(r"\.symbol:\s+(\w+)\.kd", metadata)[1]
        self.most_threads, self.argument_bytes = fact("max_flat_workgroup_size"), fact("kernarg_segment_size")
        self.shared, self.private = fact("group_segment_fixed_size"), fact("private_segment_fixed_size")
        assert re.findall(r"\.offset:\s+(\d+)", metadata) == [str(at) for at in range(0, self.argument_bytes, 8)]
        assert set(re.findall(r"\.value_kind:\s+(\w+)", metadata)) <= {"global_buffer", "by_value"}
        assert set(re.findall(r"user_sgpr_(\w+) 1", listing)) <= {"private_segment_buffer", "kernarg_segment_ptr"}
        self.code, self.places = [], {}
        for name, rest, place in re.findall(r"^\t([a-z]\w+) ?(.*?)\s*(?:// (\w+):.*)?$", listing, re.M):
            self.places[place and int(place, 16)] = len(self.code)
            words = re.findall(r"\S*\[.*?\][|)]?|[^\s,]+", rest)
            flags = dict(
                each.partition(":")[::2] for each in words if re.match(r"[a-z]\w+:|glc|slc|offen|clamp|mul:|div:", each)
            )
            self.code.append((name, [each for each in words if each.partition(":")[0] not in flags], flags, place))

    def run(self, memory, blocks, threads, arguments):
        address = memory.add(arguments + bytes(64))

        def make_group(block, ready):
            shared, group = memoryview(bytearray(b"\xcd") * self.shared), []
            for first in range(0, threads, 64):
                group.append(wave := Wave(self, memory, shared, ready, group))
                wave.v[0], wave.s[6] = LANES + first, block
                wave.put("s[4:5]", address)
                wave.put("exec", (1 << min(threads - first, 64)) - 1)
            return group

        with np.errstate(all="ignore"):
            interleave(make_group, blocks)
        del memory.blocks[address >> SHIFT]


class Wave:
    def __init__(self, module, memory, shared, ready, group):
        self.module, self.memory, self.shared, self.ready, self.group = module, memory, shared, ready, group
        self.v, self.s = np.full((512, 64), 0xBAD, np.uint32), np.full(128, 0xBAD, np.uint32)
        self.private = memoryview(bytearray(64 * module.private))
        self.at, self.scc, self.ended, self.waiting = 0, 0, False, False

    def mask(self, text):
        return self.get(text, "u64") >> LANES & 1 != 0

    def get(self, text, kind, part="DWORD"):
        """One value for each lane."""
        bits, bare = int(kind[1:]), _bare(text)
        if register := _register(bare):
            bank, first, count = register
            if bank == "s":
                raw = np.empty(64, U)
                raw.fill(int.from_bytes(self.s[first : first + min(count, 2)], "little"))
            else:
                raw = self.v[first].astype(U)
                raw = raw | self.v[first + 1].astype(U) << 32 if count > 1 else raw
        else:
            raw = _literal(bare, kind)
        if part != "DWORD":
            raw = low((raw >> _PARTS[part][0]).view(I if "sext" in text else U), _PARTS[part][1]).view(U)
        if bare != text and "sext" not in text:
            sign = U(1 << bits - 1)
            raw = (raw & ~sign if "|" in text else raw) ^ (sign if text[0] in "-n" else 0)
        return (
            raw.astype(f"u{bits // 8}").view(f"f{bits // 8}")
            if kind[0] == "f"
            else low(raw.view(I if kind[0] == "i" else U), bits)
        )

    def put(self, text, value, kind="u64", flags=()):
        bank, first, count = _register(text)
        value = np.asarray(value)
        if kind[0] == "f":
            value = value.astype(f"f{int(kind[1:]) // 8}")
            value = (np.clip(np.nan_to_num(value), 0, 1) if "clamp" in flags else value).view(f"u{value.itemsize}")
        raw = low(np.asarray(value % 2**64 if value.dtype == object else value).astype(U), int(kind[1:]))
        if "dst_sel" in flags:
            (start, width), unused = _PARTS[flags["dst_sel"]], flags["dst_unused"]
            kept = self.v[first] & ~U((1 << width) - 1 << start) if unused == "UNUSED_PRESERVE" else 0
            raw = low(raw.view(I if unused == "UNUSED_SEXT" else U), width).view(U) << start | kept
        for k in range(count):
            if bank == "v":
                np.copyto(self.v[first + k], (raw >> 32 * k).astype(np.uint32), where=self.active)
            else:
                self.s[first + k] = int(raw.flat[0]) >> 32 * k & 0xFFFF_FFFF
        if bank == "s" and first >= EXEC:
            self.active = self.mask("exec")

    def put_mask(self, text, lanes):
        self.put(text, ((lanes & self.active).astype(U) << LANES).sum())

    def step(self):
        while True:
            name, operands, flags, place = self.module.code[self.at]
            self.at += 1
            if name in ("s_endpgm", "s_barrier"):
                self.ended, self.waiting = name == "s_endpgm", name == "s_barrier"
                if all(wave.ended or wave.waiting for wave in self.group):
                    for wave in self.group:
                        self.ready += [wave] * wave.waiting
                        wave.waiting = False
                return False
            if "branch" in name:
                vcc, active = self.s[VCC : VCC + 2].any(), self.active.any()
                taken = {
                    "branch": True,
                    "scc0": not self.scc,
                    "scc1": self.scc,
                    "vccz": not vcc,
                    "vccnz": vcc,
                    "execz": not active,
                    "execnz": active,
                }
                if taken[name.split("_")[-1]]:
                    self.at = self.module.places[int(place, 16) + 4 + 4 * numbers.signed(int(operands[0]), 16)]
            elif re.match("global|ds|buffer_(load|store)", name):
                self.access(name, operands, flags)
                return True
            elif not re.match("s_waitcnt|s_nop|buffer_", name):
                (self.scalar if name[0] == "s" else self.vector)(
                    re.sub("_(e32|e64|sdwa)$", "", name[2:]), operands, flags
                )

    def scalar(self, name, operands, flags):
        if name.startswith("load"):
            _, first, count = _register(operands[0])
            address = int(self.get(operands[1], "u64")[0] + self.get(operands[2], "u32")[0]) + int(
                flags.get("offset", "0"), 0
            )
            self.s[first : first + count] = np.frombuffer(self.memory.span(address & ~3, 4 * count), np.uint32)
            return
        op, kind = name.rsplit("_", 1)
        bits, result = int(kind[1:]), operands[0]
        if op in ("movk", "addk", "mulk") or op.startswith("cmpk"):
            constant = int(operands[1], 0)
            operands = [
                result,
                *[result] * (op in ("addk", "mulk")),
                str(numbers.signed(constant, 16) if kind[0] == "i" else constant),
            ]
            op = op.replace("k", "")
        values = [self.get(each, kind)[:1] for each in operands[not re.match("cmp|bitcmp", op) :]]
        if op.startswith("cmp"):
            self.scc = COMPARISONS[op[4:]](*values)[0]
        elif op.startswith("bitcmp"):
            self.scc = (values[0] >> (values[1] & bits - 1) & 1)[0] == int(op[-1])
        elif op.startswith("bitset"):
            bit, old = U(1) << (values[0] & bits - 1), self.get(result, kind)[:1]
            self.put(result, old | bit if op[-1] == "1" else old & ~bit)
        elif op.endswith("saveexec"):
            old = self.get("exec", kind)
            self.put("exec", OPERATIONS[op[:-9]](bits, values[0], old))
            self.put(result, old)
            self.scc = self.active.any()
        elif op in ("cselect", "sext_i32"):
            self.put(result, values[0 if self.scc or op != "cselect" else 1])
        elif op in ("add", "addc", "sub", "subb"):
            a, b = (int(each[0]) for each in values)
            total = a + b + bool(self.scc) * (op == "addc") if "add" in op else a - b - bool(self.scc) * (op == "subb")
            self.put(result, total % 2**32)
            self.scc = total != (numbers.signed(total, 32) if kind[0] == "i" else total % 2**32)
        else:
            if op == "bfe":
                offset, width = values[1] & bits - 1, values[1] >> 16 & 127
                value = low(values[0] >> offset, width)
            elif found := re.fullmatch(r"lshl(\d)_add", op):
                value = (values[0] << int(found[1])) + values[1]
            else:
                value = OPERATIONS[op](bits, *values)
            self.put(result, value)
            if not re.match("mov|mul|brev|ff|flbit|bfm|pack", op):
                self.scc = (
                    (value == values[0])[0] and values[0][0] != values[1][0]
                    if op in ("min", "max")
                    else self.get(result, kind)[0] != 0
                )

    def vector(self, name, operands, flags):
        assert not {"mul", "div"} & set(flags), flags
        op, types = re.fullmatch(r"(.*?)((?:_[buif]\d+)*)", name).groups()
        kinds, result = types.split("_")[1:] or ["b32"], operands[0]
        kind, bits = kinds[-1], int(kinds[-1][1:])
        carries = "co" in op.split("_") or op == "div_scale" or (kinds[0][1:] == "64" != kind[1:] and op == "mad")
        sources = operands[1 + carries :] + [result] * (op in ("fmac", "mac"))
        wanted = [kind] * 3
        if op in ("ldexp", "cmp_class"):
            wanted[1] = "i32"
        if op == "mad" and len(kinds) == 2:
            wanted[2] = kinds[0]
        values = [self.get(text, wanted[k], flags.get(f"src{k}_sel", "DWORD")) for k, text in enumerate(sources[:3])]
        if op.startswith("cmp_"):
            self.put_mask(result, COMPARISONS[op[4:]](*values))
        elif op in ("readfirstlane", "readlane"):
            self.put(result, values[0][self.active.argmax() if len(values) == 1 else values[1][0]])
        elif op == "writelane":
            self.v[_register(result)[1], values[1][0]] = values[0][0]
        elif op == "cndmask":
            self.put(result, np.where(self.mask(sources[2]), values[1], values[0]), kind, flags)
        elif op.startswith("fma_mix"):
            high, half = ([*map(int, re.findall(r"\d", flags.get(each, "000")))] for each in ("op_sel", "op_sel_hi"))
            terms = [
                self.get(text, "f16", f"WORD_{high[k]}") if half[k] else self.get(text, "f32")
                for k, text in enumerate(sources)
            ]
            part = (
                {"dst_sel": "WORD_1" if "hi" in op else "WORD_0", "dst_unused": "UNUSED_PRESERVE"} if bits == 16 else {}
            )
            self.put(result, OPERATIONS["fma"](32, *(each.astype(np.float32) for each in terms)), kind, part)
        elif op.startswith("pk_"):
            self.packed(op[3:], kind, result, sources, flags)
        elif op == "cvt":
            if found := re.search(r"f32_ubyte(\d)", name):
                values = [self.get(sources[0], "u32") >> 8 * int(found[1]) & 255]
            if kinds[0][0] != "f":
                limits = np.iinfo(f"{kinds[0][0]}{int(kinds[0][1:]) // 8}")
                values = [each(lambda value: numbers.to_integer(value, limits.min, limits.max))(values[0])]
            self.put(result, values[0], kinds[0], flags)
        elif op.startswith("cvt_f32_ubyte"):
            self.put(result, values[0] >> 8 * int(op[-1]) & 255, "f32")
        elif "co" in op.split("_"):
            a, b = values[1::-1] if "rev" in op else values[:2]
            carry = self.mask(sources[2]) if len(sources) > 2 else 0
            total = a + b + carry if "add" in op else a - b - carry
            self.put(result, total, kind, flags)
            self.put_mask(operands[1], total >> 32 != 0)
        else:
            value = OPERATIONS[op.replace("accvgpr_write", "mov").replace("accvgpr_read", "mov")](bits, *values)
            if "clamp" in flags and kind[0] != "f":
                value = np.clip(
                    value.view(I), *((0, 2**bits - 1) if kind[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1))
                )
            self.put(result, value, kinds[0], flags)
            if carries:
                self.put(operands[1], 0)

    def packed(self, op, kind, result, sources, flags):
        bits, halves = int(kind[1:]), []
        for side, default in (("op_sel", 0), ("op_sel_hi", 1)):
            picks = [*map(int, re.findall(r"\d", flags.get(side, "")))] or [default] * 3
            negated = [*map(int, re.findall(r"\d", flags.get("neg_hi" if default else "neg_lo", "000")))]
            if op == "mov":
                picks = [*map(int, re.findall(r"\d", flags.get("op_sel", "00")))]
            wide = [self.get(text, f"u{2 * bits if _register(text) else bits}") for text in sources]
            raw = [
                (wide[k] >> bits * picks[k] ^ negated[k] << bits - 1).astype(f"u{bits // 8}") for k in range(len(wide))
            ]
            values = [each.view(f"{kind[0].replace('b', 'u')}{bits // 8}") for each in raw]
            halves.append(
                (values[default] if op == "mov" else OPERATIONS[op](bits, *values))
                .astype(values[0].dtype)
                .view(raw[0].dtype)
            )
        self.put(result, halves[0].astype(U) | halves[1].astype(U) << bits)

    def access(self, name, operands, flags):
        lanes, space = np.flatnonzero(self.active).tolist(), name.split("_")[0]
        if name == "ds_bpermute_b32":
            sources = self.get(operands[1], "u32") + int(flags.get("offset", 0)) >> 2 & 63
            return self.put(operands[0], np.where(self.active, self.get(operands[2], "u32"), 0)[sources])
        loads, stores = bool(re.search("load|read", name)), bool(re.search("store|write", name))
        returns = loads or "rtn" in name or ("glc" in flags and not stores)
        result, where, *data = operands if returns or space == "buffer" else (None, *operands)
        if space == "global":
            *data, base = data
            addresses = self.get(where, "u64") + (0 if base == "off" else self.get(base, "u64"))
        elif space == "buffer":
            data, addresses = [result], LANES * self.module.private + (0 if where == "off" else self.get(where, "u32"))
        else:
            addresses = self.get(where, "u32")
        addresses = (addresses.view(I) + int(flags.get("offset", 0))).tolist()

        def span(lane, size, offset=0):
            address = addresses[lane] + offset
            assert address % min(size, 4) == 0 or loads or stores, "misaligned"
            if space == "global":
                return self.memory.span(address, size)
            found = (self.shared if space == "ds" else self.private)[address % 2**32 :][:size]
            assert len(found) == size, f"outside {space} memory"
            return found

        def rows(text):
            return self.v[_register(text)[1] :][: _register(text)[2]]

        if not (loads or stores):
            return self.atomic(
                name, lanes, span, addresses, result, np.concatenate([rows(each) for each in data]), rows
            )
        found = re.search(r"_[us]?(byte|short|dword)(?:x(\d))?|_[biu](\d+)", name)
        size = int(found[3]) // 8 if found[3] else _SIZES[found[1]] * int(found[2] or 1)
        step = size * (64 if "st64" in name else 1)
        offsets = [int(flags.get(f"offset{k}", 0)) * step for k in range(1 + bool(re.search("(read|write)2", name)))]
        high = 2 * ("d16_hi" in name)
        for lane in lanes:
            if stores:
                for offset, text in zip(offsets, data, strict=True):
                    span(lane, size, offset)[:] = rows(text)[:, lane].tobytes()[high : high + size]
            else:
                raw = b"".join(span(lane, size, offset) for offset in offsets)
                raw += (b"\xff" if re.search(r"_s(byte|short)|_i\d", name) and raw[-1] > 127 else b"\0") * (-size % 4)
                if "d16" in name:
                    old = rows(result)[0, lane].tobytes()
                    raw = old[:2] + raw[:2] if high else raw[:2] + old[2:]
                rows(result)[:, lane] = np.frombuffer(raw, np.uint32)
        return None

    def atomic(self, name, lanes, span, addresses, result, data, rows):
        found = re.fullmatch(r"(?:global_atomic|ds)_([su](?=m))?(pk_add|[a-z]+)(?:_rtn)?(?:_x2|_([biuf])\d+)?", name)
        op, size = _ATOMICS.get(found[2], found[2]), 8 if re.search("x2|64", name) else 4
        kind = "f16x2" if "pk" in name else f"{(found[1] or found[3] or 'u').replace('i', 's')}{8 * size}"
        for lane in lanes:
            raw, cell = data[:, lane].tobytes(), span(lane, size)
            values = [int.from_bytes(raw[at : at + size], "little") for at in range(0, len(raw), size)]
            old = int.from_bytes(cell, "little")
            # Only these three cross the bus to fine-grained memory. The hardware drops the rest without a word.
            if (
                name[0] == "d"
                or addresses[lane] >> SHIFT not in self.memory.fine
                or (op in ("add", "exch", "cas") and "f" not in kind)
            ):
                flush = numbers.flushed if name == "global_atomic_add_f32" else int
                new = numbers.updated(op, kind, flush(old), *map(flush, values if name[0] == "d" else values[::-1]))
                cell[:] = flush(new).to_bytes(size, "little")
            if result:
                rows(result)[:, lane] = np.frombuffer(old.to_bytes(size, "little"), np.uint32)
