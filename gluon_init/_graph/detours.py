"""Run operators on test values, to see where each value ends up."""

from __future__ import annotations

from dataclasses import replace
from typing import Collection

import mxnet as mx

from .._mx.protocols import Array
from .nodes import Graph, Operation, Value
from .operators import Kind

FIXED_MOVES = Kind.RESHAPE | Kind.TRANSPOSE | Kind.SPLIT | Kind.CONCAT | Kind.PICK


def moved(
    graph: Graph, known: dict[Value, Array], moves: Collection[Operation]
) -> dict[Value, Array]:
    """What these operations make of these arrays."""
    found = {}
    dtype = next(iter(known.values())).dtype
    with mx.util.np_shape(graph.numpy_mode):
        given = {value: mx.nd.array(a, mx.cpu(), dtype) for value, a in known.items()}
        for op in sorted(moves, key=lambda op: op.outputs[0]):
            for value in set(op.inputs).difference(given):
                if value in graph.given and (value in op.operands or op.kind not in FIXED_MOVES):
                    given[value] = graph.given[value].as_in_context(mx.cpu())
                else:  # only its shape is read
                    given[value] = mx.nd.zeros(graph.shapes[value], mx.cpu(), dtype)
            results = replace(op, casts=()).run([given[value] for value in op.inputs])
            given.update(zip(op.outputs, results))
            found.update({value: array.asnumpy() for value, array in zip(op.outputs, results)})
    return found
