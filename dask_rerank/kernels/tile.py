"""The inner loop of every distance: a few queries against one panel of items, in registers.

It has the shape of a GEMM micro-kernel, but it sums differences instead of products. So
nothing cancels, as it does in ``x.x - 2 x.y + y.y``, and a pair's distance is the same
bits in whichever tile it is computed.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dask_rerank.kernels.compiler import CPU_FEATURES
from dask_rerank.kernels.simd import broadcast, call_llvm, data_of, typed_intrinsic

TERMS = SQUARES, ABSOLUTES, ROOTS, DIVERGENCES, PRODUCTS = range(5)

# As large a tile as leaves all the running sums in registers.
PANEL_ITEMS, TILE_QUERIES = (32, 8) if "+avx512f" in CPU_FEATURES else (16, 5)

_PANEL = ir.VectorType(ir.FloatType(), PANEL_ITEMS)
_INT = ir.IntType(64)


def _add_term(builder: Any, term: int, total: Any, pairs: list[tuple[Any, Any]]) -> Any:
    if term == PRODUCTS:  # BLAS would start threads of its own beside Dask's
        return call_llvm(builder, "fmuladd", *pairs[0], total)
    differences = [builder.fsub(*pair) for pair in pairs]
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
            pairs = [
                (item, broadcast(builder, value, PANEL_ITEMS))
                for item, value in zip(items, values, strict=True)
            ]
            builder.store(_add_term(builder, term, builder.load(total), pairs), total)
    return totals


def width_of(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return builder.extract_value(context.make_array(array_type)(context, builder, array).shape, 1)


def store_sums(
    context: Any, builder: Any, sums_type: Any, sums: Any, column: Any, totals: list[Any]
) -> None:
    """Put each query's vector into its row of ``sums``, from this column on."""
    data, width = (read(context, builder, sums_type, sums) for read in (data_of, width_of))
    for q, total in enumerate(totals):
        address = builder.gep(data, [builder.add(builder.mul(_INT(q), width), column)])
        builder.store(builder.load(total), builder.bitcast(address, total.type), align=4)


@typed_intrinsic
def measure_tile(
    _typing: Any,
    term: Any,
    panels: Any,
    panel: Any,
    queries: Any,
    chosen: Any,
    sums: Any,
    column: Any,
) -> Any:
    """Sum ``term`` between ``queries[chosen]`` and ``panels[panel]`` into ``sums[:, column:]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def data(number: int) -> Any:
            return data_of(context, builder, signature.args[number], args[number])

        width = width_of(context, builder, signature.args[3], args[3])
        first_panel = builder.bitcast(data(1), _PANEL.as_pointer())
        items = builder.gep(first_panel, [builder.mul(args[2], width)])
        numbers = [builder.load(builder.gep(data(4), [_INT(q)])) for q in range(TILE_QUERIES)]
        rows = [builder.gep(data(3), [builder.mul(number, width)]) for number in numbers]
        for kind in TERMS:
            with builder.if_then(builder.icmp_signed("==", args[0], _INT(kind))):
                totals = _emit_sums(builder, kind, width, items, rows)
                store_sums(context, builder, signature.args[5], args[5], args[6], totals)

    integer = types.int64
    return types.none(integer, panels, integer, queries, chosen, sums, integer), emit
