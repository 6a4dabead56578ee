"""Runs a model with every tensor, those of If, Loop and Scan bodies too, in one planned arena."""

from collections import ChainMap

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from memplan.formats.placements import entries

POISON = 0xA5


class Run:
    """Logs each value that a node reads or writes. Without a plan, each tensor has an array of its own."""

    def __init__(self, model, feeds, plan=None, kernels="any"):
        self.opsets = {opset.domain: opset.version for opset in model.opset_import}
        self.plan = plan
        self.in_place = kernels == "in-place"
        self.log = []
        self.placed = set()
        if plan is not None:
            self.pools = {name: np.full(size, POISON, np.uint8) for name, size in plan.pool_sizes.items()}
            self.places = {name: place for name, *place in entries(plan)}
        self.outputs = [value.copy() for value in self.graph(model.graph, ChainMap(), "", feeds)]

    def graph(self, graph, outer, prefix, feeds):
        values = outer.new_child({t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer})
        values.update({name: self.store(prefix, name, value) for name, value in feeds.items()})
        for node in graph.node:
            # A kernel may write its outputs before it has read its inputs.
            for name in filter(None, node.output) if not self.in_place else ():
                self.poison(prefix, name)
            inputs = [values[name] if name else None for name in node.input]
            run = getattr(self, node.op_type, self.operator)
            results = run(node, inputs, values, prefix)
            self.record(node.input, inputs)
            values.update(
                {n: self.store(prefix, n, v) for n, v in zip(node.output, results, strict=False) if n}
            )
        names = [info.name for info in graph.output]
        self.record(names, [values[name] for name in names])
        return [values[name] for name in names]

    def operator(self, node, inputs, values, prefix):
        (kernel,) = ReferenceEvaluator(node_graph(node), opsets=self.opsets).rt_nodes_
        return [np.array(result) for result in kernel.run(*inputs)]

    def If(self, node, inputs, values, prefix):  # noqa: N802
        return self.body(node, "then_branch" if inputs[0] else "else_branch", [], values, prefix)

    def Loop(self, node, inputs, values, prefix):  # noqa: N802
        trips, going, *carried = inputs
        collected = []
        while len(collected) < trips and going:
            counter = np.array(len(collected))
            going, *results = self.body(node, "body", [counter, going, *carried], values, prefix)
            carried = results[: len(carried)]
            collected.append([value.copy() for value in results[len(carried) :]])
        return [*carried, *map(np.stack, zip(*collected, strict=True))]

    def Scan(self, node, inputs, values, prefix):  # noqa: N802
        *carried, rows = inputs
        collected = []
        for row in rows:
            results = self.body(node, "body", [*carried, row], values, prefix)
            carried = results[: len(carried)]
            collected.append([value.copy() for value in results[len(carried) :]])
        return [*carried, *map(np.stack, zip(*collected, strict=True))]

    def body(self, node, attribute, arguments, values, prefix):
        graph = onnx.helper.get_node_attr_value(node, attribute)
        # The copies into a body happen at once, since carried values may swap.
        feeds = {info.name: np.array(value) for info, value in zip(graph.input, arguments, strict=True)}
        owner = self.buffer(prefix, node.output[0])
        return self.graph(graph, values, f"{owner}/{attribute}/", feeds)

    def buffer(self, prefix, name):
        return next((known for known in (prefix + name, name) if known in (self.plan or ())), None)

    def bytes_of(self, buffer):
        pool, offset, size = self.places[buffer]
        return self.pools[pool][offset : offset + size]

    def poison(self, prefix, name):
        if (buffer := self.buffer(prefix, name)) is not None:
            self.bytes_of(buffer)[:] = POISON

    def store(self, prefix, name, value):
        if (buffer := self.buffer(prefix, name)) is None:
            return np.array(value)
        self.placed.add(buffer)
        view = self.bytes_of(buffer)[: value.nbytes].view(value.dtype).reshape(value.shape)
        view[...] = value
        return view

    def record(self, names, values):
        self.log += [(name, hash(v.tobytes())) for name, v in zip(names, values, strict=True) if name]


def node_graph(node):
    return onnx.helper.make_graph([node], "one", [], [])


def corrupted_tensors(model, feeds, plan, kernels="any"):
    """The names of the tensors that read differently in the arena."""
    with np.errstate(all="ignore"):
        pairs = zip(Run(model, feeds).log, Run(model, feeds, plan, kernels).log, strict=False)
    return {expected[0] for expected, found in pairs if expected != found}
