"""Reads a column or a table through Arrow's C interface, in place."""

import importlib
import json
from weakref import WeakKeyDictionary

import nanoarrow
import numpy as np

from fetchadd._arrays.columns import Categories, Column, Piece, Strings, Table, Text, Values, flat, of_valid, unpacked
from fetchadd._arrays.views import Foreign, HostArray

_UNITS = {"s": "s", "m": "ms", "u": "us", "n": "ns"}
# By the first three letters of a format: how it is stored, and the type that NumPy has for it.
_TYPES = {
    letter: (kind, kind)
    for letter, kind in zip(
        "cCsSiIlLefg", ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"), strict=True
    )
}
_TYPES |= {"tdD": ("i4", "M8[D]"), "tdm": ("i8", "M8[ms]")}
_TYPES |= {f"ts{letter}": ("i8", f"M8[{unit}]") for letter, unit in _UNITS.items()}
_TYPES |= {f"tD{letter}": ("i8", f"m8[{unit}]") for letter, unit in _UNITS.items()}
_TYPES |= {f"tt{letter}": ("i4" if letter in "sm" else "i8", f"m8[{unit}]") for letter, unit in _UNITS.items()}
_OFFSETS = {"u": "i4", "z": "i4", "U": "i8", "Z": "i8"}
_ORDERED = 1  # a schema's flag
_drained: WeakKeyDictionary[object, Column] = WeakKeyDictionary()


def read(value: Foreign) -> Column:
    """What a reader gave is kept while the reader lives, since it gives it only once and a call may look twice."""
    if not (hasattr(value, "read_next_batch") or hasattr(value, "__next__")):
        return _of_stream(value)
    try:
        known = _drained.get(value)
    except TypeError:  # it takes no weak reference
        raise TypeError("it is a stream that can be read only once; pass nanoarrow.Array of it") from None
    return known or _drained.setdefault(value, _of_stream(value))


def _of_stream(value: Foreign) -> Column:
    stream = nanoarrow.c_array_stream(value)
    schema = stream.get_schema()
    arrays = list(stream)
    try:
        return _column(schema, [_Chunk(each, 0, each.length) for each in arrays or [nanoarrow.c_array([], schema)]])
    except RuntimeError as error:
        raise TypeError(f"its Arrow type cannot be read ({error}); cast it to numbers or strings") from None


class _Chunk:
    """Some rows of an array, of which those that are not `valid` are null for the array around it."""

    def __init__(self, array: Foreign, start: int, length: int, valid: HostArray | None = None) -> None:
        self.array, self.view, self.length, self.valid = array, array.view(), length, valid
        self.start = array.offset + start

    def buffer(self, at: int, dtype: str = "u1") -> HostArray:
        return np.frombuffer(self.view.buffer(at), dtype)

    def elements(self, dtype: str, width: int = 1, extra: int = 0) -> HostArray:
        return self.buffer(1, dtype)[self.start * width : (self.start + self.length) * width + extra]

    def piece(self, data: HostArray) -> Piece:
        has_bits = self.array.null_count and self.view.buffer(0).size_bytes
        own = Piece(data, None, self.buffer(0), self.start) if has_bits else Piece(data)
        if self.valid is None:
            return own
        return of_valid(data, self.valid if (valid := own.valid()) is None else valid & self.valid)

    def child(self, at: int, width: int = 1) -> "_Chunk":
        valid = self.piece(np.empty((self.length, 0))).valid()
        valid = None if valid is None else valid.repeat(width)
        return _Chunk(self.array.child(at), self.start * width, self.length * width, valid)


def _column(schema: Foreign, chunks: list[_Chunk]) -> Column:
    form, metadata = schema.format, dict(schema.metadata.items()) if schema.metadata else {}
    extension = metadata.get(b"ARROW:extension:name", b"").decode()
    if schema.dictionary is not None:
        pieces = [each.piece(each.elements(_TYPES[form][0])) for each in chunks]
        return Categories(pieces, _dictionaries(chunks), bool(schema.flags & _ORDERED))
    if extension == "pandas.period":
        frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        return Values([_starts(each.piece(each.elements("i8")), frequency) for each in chunks], False)
    if extension == "arrow.bool8":
        return Values([each.piece(each.elements("i1") != 0) for each in chunks], False)
    if extension and form == "+s":  # whose fields are parts of one value, and no columns
        raise TypeError(f"its Arrow type is {extension}; cast it to numbers or strings")
    if form[:3] in _TYPES:
        stored, kind = _TYPES[form[:3]]
        parts = (each.elements(stored) for each in chunks)
        typed = (each.view(kind) if each.itemsize == np.dtype(kind).itemsize else each.astype(kind) for each in parts)
        return Values([*map(_Chunk.piece, chunks, typed)])
    if form == "b":
        return Values([each.piece(unpacked(each.buffer(1), each.start, each.length)) for each in chunks])
    if form == "n":
        return Values([Piece(np.zeros(each.length), np.ones(each.length, bool)) for each in chunks])
    if form in (*_OFFSETS, "vu", "vz") or form.startswith("w:"):
        return Text([_strings(form, each) for each in chunks], form in ("u", "U", "vu"))
    if form == "+s" and schema.n_children:
        return Table([_column(e, [each.child(k) for each in chunks]) for k, e in enumerate(schema.children)])
    if form.startswith("+w:"):
        width = int(form[3:])
        data, valid = flat("it", _column(schema.child(0), [each.child(0, width) for each in chunks]))
        shape = (sum(each.length for each in chunks), width, *data.shape[1:])
        return Values([of_valid(data.reshape(shape), None if valid is None else valid.reshape(shape))], False)
    if form == "+r":
        runs = [*map(_runs, chunks)]
        return Categories([piece for piece, _ in runs], [values for _, values in runs], False)
    raise TypeError(f"its Arrow type is {nanoarrow.Schema(schema).type.name.lower()}; cast it to numbers or strings")


def _starts(ordinals: Piece, frequency: str) -> Piece:
    """Gives the date on which each period starts."""
    pandas, valid = importlib.import_module("pandas"), ordinals.valid()
    counted = ordinals.data if valid is None else np.where(valid, ordinals.data, pandas.NaT.value)
    periods = pandas.arrays.PeriodArray(counted, dtype=pandas.PeriodDtype(frequency))
    return ordinals._replace(data=np.asarray(periods.to_timestamp()))


def _whole(array: Foreign) -> Column:
    return _column(array.schema, [_Chunk(array, 0, array.length)])


def _dictionaries(chunks: list[_Chunk]) -> list[Column]:
    """Reads one that several chunks share only once."""
    known: dict[object, Column] = {}
    arrays = [each.array.dictionary for each in chunks]
    keys = [(each.offset, each.length, each.buffers) if not each.n_children else object() for each in arrays]
    return [known.get(key) or known.setdefault(key, _whole(each)) for key, each in zip(keys, arrays, strict=True)]


def _strings(form: str, chunk: _Chunk) -> Strings:
    if form in _OFFSETS:
        offsets = chunk.elements(_OFFSETS[form], extra=1)
        return Strings(chunk.piece(offsets[:-1]), offsets[1:], [chunk.buffer(2)])
    if form.startswith("w:"):
        offsets = np.arange(chunk.start, chunk.start + chunk.length + 1) * int(form[2:])
        return Strings(chunk.piece(offsets[:-1]), offsets[1:], [chunk.buffer(1)])
    buffers = [chunk.buffer(at) for at in range(2, chunk.view.n_buffers - 1)]  # the last has their sizes
    return Strings(chunk.piece(chunk.elements("i4", 4).reshape(-1, 4)), None, buffers)


def _runs(chunk: _Chunk) -> tuple[Piece, Column]:
    """Gives the run of each row and the value of each run, of only the runs that the chunk reaches."""
    ends, values = flat("it", _whole(chunk.array.child(0)))[0], chunk.array.child(1)
    first, last = ends.searchsorted(np.array([chunk.start, chunk.start + chunk.length - 1], ends.dtype), "right")
    ends = ends[first : last + 1].astype(np.int64)
    lengths = np.diff((ends - chunk.start).clip(0, chunk.length), prepend=0)
    piece = of_valid(np.arange(len(ends)).repeat(lengths), chunk.valid)
    return piece, _column(values.schema, [_Chunk(values, int(first), len(ends))])
