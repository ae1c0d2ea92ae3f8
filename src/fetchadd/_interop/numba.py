"""`fetchadd.atomic` and `fetchadd.fence` inside `numba.njit`. Numba finds `init` through its entry point."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import llvmlite.binding
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.errors import TypingError
from numba.core.types import Type
from numba.core.typing import Signature
from numba.np.numpy_support import as_dtype

from fetchadd import atomic
from fetchadd._arrays import claims
from fetchadd._arrays.views import HostArray
from fetchadd._backends.cpu.single import write_function
from fetchadd._backends.cpu.tasks import host_target
from fetchadd._codegen.lowering import ORDERS
from fetchadd._interop import prange
from fetchadd._language.core import fence
from fetchadd._model import dtypes
from fetchadd._model.atomics import COMPARING, Op, orders_of, reading_part, types_of
from fetchadd._model.memory import Choice, Order, Scope

C = TypeVar("C", bound=Choice)
Index = int | tuple[int, ...]
Option: TypeAlias = Type | str  # an order or a scope: Numba gives an argument's type, but a default's value
_FOR_INTEGERS = types.Integer, types.Boolean  # the types of operands
_FOR_FLOATS = *_FOR_INTEGERS, types.Float
_WORD = ir.IntType(64)


def init() -> None:
    for op in Op:
        special = {Op.LOAD: _load, Op.COMPARE_EXCHANGE: _compare_exchange, Op.UPDATE: _update}.get(op) or _modifier(op)
        extending.overload(getattr(atomic, op), prefer_literal=True, strict=False)(special)
    extending.overload(fence, prefer_literal=True, strict=False)(_fence)
    prange.keep_loops_in_place()


def _choice(call: str, kind: type[C], given: Option, allowed: tuple[C, ...]) -> C:
    if isinstance(given, types.EnumMember):  # Numba's types do not say which member, so it gets the strongest
        return allowed[-1]
    value = given if isinstance(given, str) else getattr(given, "literal_value", getattr(given, "value", None))
    if value not in allowed:
        raise TypingError(
            f"fetchadd.{call}: the {kind.__name__.lower()} must be a constant, one of {', '.join(allowed)}"
        )
    return kind(value)


def _checked(op: Op, array: Type, index: Type, values: tuple[Type, ...]) -> dtypes.DType:
    numeric = isinstance(array, types.Array) and isinstance(array.dtype, types.Number | types.Boolean)
    dtype = dtypes.find_dtype(as_dtype(array.dtype)) if numeric else None
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if dtype is None or dtype not in types_of(op) or not array.aligned:
        problem = f"takes an aligned array of {', '.join(map(str, types_of(op)))}, not {array}"
    elif not array.mutable and op is not Op.LOAD:
        problem = "cannot write to a read-only array"
    elif len(indices) != array.ndim or not all(isinstance(each, types.Integer) for each in indices):
        problem = f"needs an integer for each of the array's {array.ndim} axes, not {index}"
    elif not all(isinstance(each, _FOR_FLOATS if dtype.is_float else _FOR_INTEGERS) for each in values):
        problem = f"cannot use {', '.join(map(str, values))} on an array of {dtype}"
    else:
        return dtype
    raise TypingError(f"fetchadd.atomic.{op} {problem}")


def _intrinsic(
    op: Op,
    array: Type,
    index: Type,
    values: tuple[Type, ...],
    order: Option,
    scope: Option,
    failure: Option | None = None,
    asked: Op | None = None,
) -> Any:
    """It takes the array, the index and a tuple of operands. `asked` is the user's operation, if `op` is part of it."""
    dtype, call = _checked(op, array, index, values), f"atomic.{op}"
    order, scope = _choice(call, Order, order, orders_of(op)), _choice(call, Scope, scope, tuple(Scope))
    absent = failure is None or isinstance(failure, types.NoneType) or getattr(failure, "value", 0) is None
    failure = reading_part(order) if absent else _choice(call, Order, failure, orders_of(Op.LOAD))
    name = f"fetchadd_{op}_{dtype}_{order}_{failure}"
    text = write_function(name, op, dtype, order, scope, failure, host_target())

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: tuple[ir.Value, ...]
    ) -> Any:
        array_type, index_type, operand_types = signature.args
        parts = [(arguments[1], index_type)]
        if isinstance(index_type, types.BaseTuple):
            parts = [*zip(cgutils.unpack_tuple(builder, arguments[1], len(index_type)), index_type, strict=True)]
        view = context.make_array(array_type)(context, builder, arguments[0])
        extents = cgutils.unpack_tuple(builder, view.shape, array_type.ndim)
        indices = [_in_range(context, builder, call, *each, size) for each, size in zip(parts, extents, strict=True)]
        pointer = cgutils.get_item_pointer(context, builder, array_type, view, indices)
        operands = [*zip(cgutils.unpack_tuple(builder, arguments[2], len(operand_types)), operand_types, strict=True)]
        if op in COMPARING and dtype.is_integer and isinstance(operands[0][1], types.Integer):
            _require_fit(context, builder, call, *operands[0], dtype)
        words = [
            _to_word(builder, context.cast(builder, value, kind, array_type.dtype), dtype) for value, kind in operands
        ]
        library = context.codegen().create_library(name)
        library.add_llvm_module(llvmlite.binding.parse_assembly(text))
        library._reload_init.add(_note_use)
        context.add_linking_libs([library])
        _note_use()
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_WORD, [pointer.type, *[_WORD] * len(words)]), name
        )
        old, kind = builder.call(function, [pointer, *words]), context.get_value_type(array_type.dtype)
        bits = builder.trunc(old, ir.IntType(dtype.bits) if dtype.is_float else kind)
        return builder.bitcast(bits, kind) if dtype.is_float else bits

    def typed(_: object, array: Type, index: Type, operands: Type) -> Any:
        # `update` learns what its function returns only here.
        _checked(asked or op, array, index, tuple(operands))
        return array.dtype(array, index, operands), generate

    return extending.intrinsic(typed)


def _in_range(
    context: BaseContext, builder: ir.IRBuilder, call: str, value: ir.Value, kind: types.Integer, size: ir.Value
) -> ir.Value:
    """Counts the index from the start of its axis, and raises an IndexError if it is outside."""
    index, message = context.cast(builder, value, kind, types.intp), f"fetchadd.{call}: an index is out of range"
    if kind.signed:
        index = builder.select(cgutils.is_neg_int(builder, index), builder.add(index, size), index)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
        context.call_conv.return_user_exc(builder, IndexError, (message,))
    return index


def _note_use() -> None:
    """Numba calls this when it loads code with our atomics from its cache, and we do when it compiles some."""
    claims.admit_outsiders()
    prange.pass_errors_on(_note_use)


def _require_fit(
    context: BaseContext, builder: ir.IRBuilder, call: str, value: ir.Value, kind: types.Integer, dtype: dtypes.DType
) -> None:
    """A comparison would see a wrapped integer as another."""
    wide = (builder.sext if kind.signed else builder.zext)(value, ir.IntType(128))
    low, high = (ir.Constant(wide.type, each) for each in dtype.limits)
    is_outside = builder.or_(builder.icmp_signed("<", wide, low), builder.icmp_signed(">", wide, high))
    with cgutils.if_unlikely(builder, is_outside):
        problem = f"fetchadd.{call}: the operand does not fit in {dtype}"
        context.call_conv.return_user_exc(builder, OverflowError, (problem,))


def _to_word(builder: ir.IRBuilder, value: ir.Value, dtype: dtypes.DType) -> ir.Value:
    return builder.zext(builder.bitcast(value, ir.IntType(dtype.bits)) if dtype.is_float else value, _WORD)


@extending.intrinsic
def _same_bits(_: object, a: Type, b: Type) -> Any:
    dtype = dtypes.as_dtype(as_dtype(a))
    return types.boolean(a, a), lambda _, builder, __, pair: builder.icmp_unsigned(
        "==", *(_to_word(builder, each, dtype) for each in pair)
    )


def _modifier(op: Op) -> Callable[..., Any]:
    def choose(array: Type, index: Type, value: Type, order: Option = "relaxed", scope: Option = "device") -> Any:
        several = op is Op.ADD and isinstance(value, types.BaseTuple) and len(value) in (2, 4)
        perform = _intrinsic(op, array, index, tuple(value) if several else (value,), order, scope)
        if several:
            return _tuple_adder(perform, len(value), isinstance(index, types.BaseTuple))
        if op is not Op.STORE:
            return lambda array, index, value, order="relaxed", scope="device": perform(array, index, (value,))

        def store(array: HostArray, index: Index, value: float, order: str = "relaxed", scope: str = "device") -> None:
            perform(array, index, (value,))

        return store

    return choose


def _tuple_adder(perform: Callable[..., Any], count: int, nested: bool) -> Any:
    split = extending.register_jitable(
        (lambda index: (index[:-1], index[-1])) if nested else (lambda index: ((), index))
    )

    @extending.register_jitable
    def pair(array: HostArray, row: tuple[int, ...], k: int, two: tuple[float, ...]) -> Any:
        return perform(array, (*row, k), (two[0],)), perform(array, (*row, k + 1), (two[1],))

    rest = pair if count == 4 else extending.register_jitable(lambda array, row, k, none: ())

    def add(
        array: HostArray, index: Index, value: tuple[float, ...], order: str = "relaxed", scope: str = "device"
    ) -> Any:
        row, column = split(index)
        k = types.intp(column + array.shape[-1] if column < 0 else column)
        if not 0 <= k <= array.shape[-1] - count:
            k = array.shape[-1]  # so that the first add fails
        return pair(array, row, k, value[:2]) + rest(array, row, k + 2, value[2:])

    return add


def _load(array: Type, index: Type, order: Option = "relaxed", scope: Option = "device") -> Any:
    perform = _intrinsic(Op.LOAD, array, index, (), order, scope)
    return lambda array, index, order="relaxed", scope="device": perform(array, index, ())


def _compare_exchange(
    array: Type,
    index: Type,
    expected: Type,
    desired: Type,
    failure_order: Option | None = None,
    order: Option = "relaxed",
    scope: Option = "device",
) -> Any:
    perform = _intrinsic(Op.COMPARE_EXCHANGE, array, index, (expected, desired), order, scope, failure_order)
    return lambda array, index, expected, desired, failure_order=None, order="relaxed", scope="device": perform(
        array, index, (expected, desired)
    )


def _update(array: Type, index: Type, function: Type, order: Option = "relaxed", scope: Option = "device") -> Any:
    """The function is Numba's to compile, so this one loop must be too."""
    _checked(Op.UPDATE, array, index, ())
    load = _intrinsic(Op.LOAD, array, index, (), "relaxed", scope)
    swap = _intrinsic(Op.COMPARE_EXCHANGE, array, index, (), order, scope, asked=Op.UPDATE)

    def update(
        array: HostArray,
        index: Index,
        function: Callable[[float], float],
        order: str = "relaxed",
        scope: str = "device",
    ) -> Any:
        old = load(array, index, ())
        while True:
            found = swap(array, index, (old, function(old)))
            if _same_bits(found, old):
                return old
            old = found

    return update


def _fence(order: Option = "seq_cst", scope: Option = "device") -> Any:
    _choice("fence", Scope, scope, tuple(Scope))
    ordering = ORDERS[_choice("fence", Order, order, tuple(Order)[1:])]

    def generate(context: BaseContext, builder: ir.IRBuilder, *_: object) -> Any:
        builder.fence(ordering)
        return context.get_dummy_value()

    perform = extending.intrinsic(lambda _: (types.none(), generate))
    return lambda order="seq_cst", scope="device": perform()
