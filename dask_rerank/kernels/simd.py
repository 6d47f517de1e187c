"""A vector of 16 float32 lanes for numba kernels.

It is plain LLVM vector code, which LLVM lowers to whatever the CPU has. Numba's own
vectoriser gives up on these loops, because it cannot rule out overlapping rows.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """Call an element-wise LLVM intrinsic, such as ``fabs``, on float32 vectors."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    full_name = f"llvm.{name}.v{kind.count}f32"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), vectors
    )


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    undefined = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(undefined, scalar, ir.IntType(32)(0))
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), count), None)
    return builder.shuffle_vector(first, undefined, zeros)


def as_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def data_of(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _vector_at(context: Any, builder: Any, signature: Any, args: Any, kind: Any = _VECTOR) -> Any:
    data = data_of(context, builder, signature.args[0], args[0])
    return builder.gep(builder.bitcast(data, kind.as_pointer()), [args[1]])


def typed_intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(definition)


@typed_intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """Vector number ``index`` of a contiguous float32 array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_at(context, builder, signature, args), align=4)

    return _lanes(array, types.int64), emit


@typed_intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_at(context, builder, signature, args), align=4)

    return types.none(array, types.int64, _lanes), emit


@typed_intrinsic
def splat(_typing: Any, value: Any) -> Any:
    """``value`` in every lane."""
    return _lanes(types.float32), lambda _c, builder, _s, args: broadcast(builder, args[0], LANES)


@typed_intrinsic
def magnitude(_typing: Any, vector: Any) -> Any:
    return _lanes(_lanes), lambda _c, builder, _s, args: call_llvm(builder, "fabs", *args)


@typed_intrinsic
def multiply_add(_typing: Any, left: Any, right: Any, addend: Any) -> Any:
    signature = _lanes(_lanes, _lanes, _lanes)
    return signature, lambda _c, builder, _s, args: call_llvm(builder, "fmuladd", *args)


@typed_intrinsic
def lane_sum(_typing: Any, vector: Any) -> Any:
    """By halves, so that the order is the same on every CPU."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        total = args[0]
        while (half := total.type.count // 2) > 0:
            kind = ir.VectorType(ir.IntType(32), half)
            halves = (ir.Constant(kind, list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, h) for h in halves))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_lanes), emit


@typed_intrinsic
def lanes_above(_typing: Any, vector: Any, limit: Any) -> Any:
    """One bit for each lane in which ``vector > limit``."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return as_bits(builder, builder.fcmp_ordered(">", *args))

    return types.int64(_lanes, _lanes), emit


@typed_intrinsic
def where_above(_typing: Any, vector: Any, limit: Any, value: Any) -> Any:
    """``value`` in the lanes in which ``vector > limit``, and zero in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], args[1])
        return builder.select(above, args[2], ir.Constant(_VECTOR, None))

    return _lanes(_lanes, _lanes, _lanes), emit


@typed_intrinsic
def in_lanes(_typing: Any, bits: Any, value: Any) -> Any:
    """``value`` in the lanes whose bits are set, and zero in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        chosen = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(chosen, args[1], ir.Constant(_VECTOR, None))

    return _lanes(types.uint16, _lanes), emit


@typed_intrinsic
def flags_set(_typing: Any, flags: Any, line: Any) -> Any:
    """One bit for each non-zero integer among the 64 that start at ``64 * line``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(signature.args[0].dtype.bitwidth), 64)
        found = builder.load(_vector_at(context, builder, signature, args, kind), align=1)
        return as_bits(builder, builder.icmp_unsigned("!=", found, ir.Constant(kind, None)))

    return types.int64(flags, types.int64), emit


@typed_intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@typed_intrinsic
def at_most(_typing: Any, numbers: Any, first: Any, limit: Any) -> Any:
    """One bit for each of the 64 int32 ``numbers`` from ``first`` on that is within ``limit``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(32), 64).as_pointer()
        data = builder.gep(data_of(context, builder, signature.args[0], args[0]), [args[1]])
        found = builder.load(builder.bitcast(data, kind), align=4)
        return as_bits(builder, builder.icmp_signed("<=", found, broadcast(builder, args[2], 64)))

    return types.int64(numbers, types.int64, types.int32), emit


@typed_intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of this entry of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = builder.gep(data_of(context, builder, signature.args[0], args[0]), [args[1]])
        options = [ir.IntType(32)(value) for value in (0, 2, 1)]  # to read, into L2, as data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(o.type for o in options)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(data, cgutils.voidptr_t), *options])

    return types.none(array, types.int64), emit


def _define_operator(python_operator: Any, instruction: str) -> None:
    @typed_intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Any:
        signature = _lanes(_lanes, _lanes)
        return signature, lambda _c, builder, _s, args: getattr(builder, instruction)(*args)

    def choose(left, right):  # type: ignore[no-untyped-def]  # must match the lambda exactly
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None

    overload(python_operator)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.imul, "fmul")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
