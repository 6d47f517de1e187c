"""The inner loop of every distance: a few queries against one panel of items, in registers.

It has the shape of a GEMM micro-kernel, but it sums differences instead of products. So
nothing cancels, as it does in ``x.x - 2 x.y + y.y``, and a pair's distance is the same
bits in whichever tile it is computed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from dask_rerank.kernels.simd import as_bits, broadcast, call_llvm, data_of, typed_intrinsic

SQUARES, ABSOLUTES, ROOTS, DIVERGENCES = range(4)

_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
# As large a tile as leaves all the running sums in registers.
PANEL_ITEMS, TILE_QUERIES = (32, 8) if "+avx512f" in _CPU_FEATURES else (16, 5)

_PANEL = ir.VectorType(ir.FloatType(), PANEL_ITEMS)
_INT = ir.IntType(64)


def _add_term(builder: Any, term: int, total: Any, differences: list[Any]) -> Any:
    if term in (SQUARES, DIVERGENCES):
        return call_llvm(builder, "fmuladd", differences[0], differences[-1], total)
    size = call_llvm(builder, "fabs", differences[0])
    return builder.fadd(total, call_llvm(builder, "sqrt", size) if term == ROOTS else size)


def _emit_sums(builder: Any, term: int, width: Any, panel: Any, queries: list[Any]) -> list[Any]:
    # A divergence reads each value together with its logarithm.
    stride = 2 if term == DIVERGENCES else 1
    totals = [cgutils.alloca_once(builder, _PANEL) for _ in queries]
    for total in totals:
        builder.store(ir.Constant(_PANEL, None), total)
    with cgutils.for_range_slice(builder, _INT(0), width, _INT(stride)) as (first, _):
        columns = [builder.add(first, _INT(offset)) for offset in range(stride)]
        items = [builder.load(builder.gep(panel, [column]), align=4) for column in columns]
        for query, total in zip(queries, totals, strict=True):
            values = [builder.load(builder.gep(query, [column])) for column in columns]
            differences = [
                builder.fsub(item, broadcast(builder, value, PANEL_ITEMS))
                for item, value in zip(items, values, strict=True)
            ]
            builder.store(_add_term(builder, term, builder.load(total), differences), total)
    return [builder.load(total) for total in totals]


@typed_intrinsic
def measure_tile(
    _typing: Any,
    term: Any,
    panels: Any,
    panel: Any,
    queries: Any,
    chosen: Any,
    bounds: Any,
    sums: Any,
    hits: Any,
) -> Any:
    """Sum ``term`` between ``queries[chosen]`` and ``panels[panel]`` into ``sums``.

    ``hits[q]`` gets a bit for each item within ``bounds[chosen[q]]``. Returns their union.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def data(number: int) -> Any:
            return data_of(context, builder, signature.args[number], args[number])

        shape = context.make_array(signature.args[3])(context, builder, args[3]).shape
        width = builder.extract_value(shape, 1)
        first_panel = builder.bitcast(data(1), _PANEL.as_pointer())
        items = builder.gep(first_panel, [builder.mul(args[2], width)])
        numbers = [builder.load(builder.gep(data(4), [_INT(q)])) for q in range(TILE_QUERIES)]
        rows = [builder.gep(data(3), [builder.mul(number, width)]) for number in numbers]
        output = builder.bitcast(data(6), _PANEL.as_pointer())
        union = cgutils.alloca_once(builder, _INT)
        builder.store(_INT(0), union)
        for kind in (SQUARES, ABSOLUTES, ROOTS, DIVERGENCES):
            with builder.if_then(builder.icmp_signed("==", args[0], _INT(kind))):
                for q, total in enumerate(_emit_sums(builder, kind, width, items, rows)):
                    bound = builder.load(builder.gep(data(5), [numbers[q]]))
                    limit = broadcast(builder, bound, PANEL_ITEMS)
                    within = as_bits(builder, builder.fcmp_ordered("<=", total, limit))
                    builder.store(total, builder.gep(output, [_INT(q)]), align=4)
                    builder.store(within, builder.gep(data(7), [_INT(q)]))
                    builder.store(builder.or_(builder.load(union), within), union)
        return builder.load(union)

    integer = types.int64
    return integer(integer, panels, integer, queries, chosen, bounds, sums, hits), emit
