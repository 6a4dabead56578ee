"""Changes the order of a graph's nodes, in the model itself."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from memplan.ir.statements import Block, Instruction
from memplan.runtimes.onnx.graph import Graph, Node, bodies_of, describe, names_read
from memplan.solver.model.errors import InvalidInput


def sort_nodes(graph: onnx.GraphProto) -> bool:
    """Put each node after those that it reads from, in bodies too. Return whether any had to move."""
    moved = [sort_nodes(body) for node in graph.node for body in bodies_of(node)]
    writers = {name: position for position, node in enumerate(graph.node) for name in node.output}
    edges = [
        (writers[name], position)
        for position, node in enumerate(graph.node)
        for name in names_read(node)
        if name in writers
    ]
    if all(writer < reader for writer, reader in edges):
        return any(moved)
    import networkx as nx

    dependencies: nx.DiGraph[int] = nx.DiGraph(edges)
    dependencies.add_nodes_from(range(len(graph.node)))
    if not nx.is_directed_acyclic_graph(dependencies):
        node = graph.node[nx.find_cycle(dependencies)[0][0]]
        raise InvalidInput(f"{describe(node)} depends on its own result. Export the model again.")
    _permute(graph, list(nx.lexicographical_topological_sort(dependencies)))
    return True


def reordered(graph: Graph, block: Block, nodes: Sequence[Node]) -> Graph:
    """Return the graph with its nodes ordered as in `block`, whose tags are positions in `nodes`."""
    in_order: list[Node] = []
    first = len(graph.proto.node) - len(graph.nodes)  # The constant nodes will go before these.
    for statement in block:
        if isinstance(statement, Instruction) and statement.tag is not None:
            node = nodes[statement.tag]
            bodies = [reordered(*pair, nodes) for pair in zip(node.bodies, statement.regions, strict=True)]
            in_order.append(replace(node, bodies=bodies, number=first + len(in_order)))
    return replace(graph, nodes=in_order)


def write_order(graph: Graph) -> None:
    """Sort the nodes of `graph.proto` as in `graph.nodes`, after the constant nodes."""
    for each in reversed(list(graph.walk())):  # Bodies go first, since a node is copied when it moves.
        positions = [node.position for node in each.nodes]
        constant = sorted(set(range(len(each.proto.node))).difference(positions))
        _permute(each.proto, [*constant, *positions])


def _permute(graph: onnx.GraphProto, positions: Sequence[int]) -> None:
    in_order = [graph.node[position] for position in positions]
    del graph.node[:]
    graph.node.extend(in_order)
