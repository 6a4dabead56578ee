"""The memory of cond, map and scan bodies, which ExecuTorch plans before their parent, each from offset 0.

A cond's result is not copied out: it stays in the body's memory. The stock planner leaves all bodies at
offset 0, so a second cond overwrites the result of the first. Here the bodies of each node are one block
in the parent's plan, live until the node's results die.
"""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import torch
from executorch.exir import memory
from executorch.exir.memory_planning import get_node_tensor_specs
from executorch.exir.tensor import TensorSpec
from torch.fx import GraphModule, Node

from memplan.solver.model.errors import InvalidInput

# The key in a graph's `meta` for the mem_ids that hold a tensor which may not leave them.
PRESET_MEM_IDS = "memplan_preset_mem_ids"


class Block(NamedTuple):
    """What the bodies of one node keep in one `mem_id`."""

    name: str
    size: int
    start: int
    stop: int
    preset: int | None  # Its mem_id, if it must stay there.
    specs: list[TensorSpec]

    def move(self, mem_id: int, offset: int) -> None:
        for spec in self.specs:
            spec.mem_id = mem_id
            spec.mem_offset += offset


def body_blocks(graph_module: GraphModule) -> Iterator[Block]:
    if not any(getattr(graph_module, "input_mem_buffer_sizes", None) or ()):
        return  # It has no bodies, or this call is for another device's tensors.
    for step, node in enumerate(graph_module.graph.nodes):
        if not (bodies := _bodies(graph_module, node)):
            continue
        sizes: dict[int, int] = {}
        for body in bodies:
            _unplace_operands(node, body)
            for mem_id, size in enumerate(body.meta["non_const_buffer_sizes"]):
                sizes[mem_id] = max(sizes.get(mem_id, 0), size)
        placed = {spec for body in bodies for spec in _all_specs(body) if spec.mem_offset is not None}
        presets = {mem_id for body in bodies for mem_id in body.meta[PRESET_MEM_IDS]}
        stop = max([step, *(spec.lifetime[1] for spec in _results(node))]) + 1
        for mem_id in sorted({spec.mem_id for spec in placed}):
            specs = [spec for spec in placed if spec.mem_id == mem_id]
            preset = mem_id if mem_id in presets else None
            yield Block(f"bodies of {node.name} #{mem_id}", sizes[mem_id], step, stop, preset, specs)


def viewed_results(graph_module: GraphModule) -> set[TensorSpec]:
    """The results of conds that have views, which must be left without a place.

    A view of a tensor with a place is tied to that place at export, but a cond's result never arrives
    there. A view of a tensor without one follows it at run time.
    """
    graph = graph_module.graph
    views = graph.find_nodes(op="call_function", target=memory.view)
    viewed = {spec for view in views for spec in get_node_tensor_specs(view.args[0])}
    returned = {spec for node in graph.output_node().all_input_nodes for spec in get_node_tensor_specs(node)}
    found: set[TensorSpec] = set()
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        found |= viewed.intersection(_results(node))
        if found & returned:
            raise InvalidInput(
                f"A result of {node.name!r} is both returned and viewed, and ExecuTorch would give the view "
                "the wrong bytes. Export with ExecutorchBackendConfig(remove_view_copy=False)."
            )
    return found


def _bodies(graph_module: GraphModule, node: Node) -> list[GraphModule]:
    """The graphs among the node's arguments that have been planned. A delegate's has not."""
    bodies = []
    for argument in node.all_input_nodes:
        body = getattr(graph_module, argument.target, None) if argument.op == "get_attr" else None
        if isinstance(body, GraphModule) and PRESET_MEM_IDS in body.meta:
            mentions = graph_module.graph.find_nodes(op="get_attr")
            if sum(len(mention.users) for mention in mentions if mention.target == argument.target) > 1:
                raise InvalidInput(
                    f"Several nodes run the body {argument.target!r}, and would overwrite each other's "
                    "results. Give each a copy of its own."
                )
            bodies.append(body)
    return bodies


def _unplace_operands(node: Node, body: GraphModule) -> None:
    """A body's last inputs stand for its parent's tensors, so their views must not be tied to a place."""
    inputs = body.graph.find_nodes(op="placeholder")
    for placeholder in inputs[len(inputs) - len(node.args[-1]) :]:
        for spec in get_node_tensor_specs(placeholder):
            spec.mem_id = spec.mem_offset = spec.mem_obj_id = None


def _all_specs(body: GraphModule) -> Iterator[TensorSpec]:
    """Nested bodies' too."""
    for module in body.modules():
        if isinstance(module, GraphModule) and PRESET_MEM_IDS in module.meta:
            for node in module.graph.nodes:
                yield from get_node_tensor_specs(node)


def _results(node: Node) -> Iterator[TensorSpec]:
    for holder in node, *(user for user in node.users if user.target is operator.getitem):
        yield from get_node_tensor_specs(holder)
