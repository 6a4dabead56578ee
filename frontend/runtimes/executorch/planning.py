"""From ExecuTorch's tensor specs to a problem, and from its plan back to the specs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from executorch.exir import memory
from executorch.exir.memory_planning import (
    MemoryAlgoResult,
    MemoryPlanningAlgorithmSuite,
    SpecAllocResult,
    get_node_tensor_specs,
    greedy,
)
from executorch.exir.tensor import TensorSpec
from torch.fx import GraphModule

from memplan.runtimes.executorch.bodies import PRESET_MEM_IDS, Block, body_blocks, viewed_results
from memplan.solver.model.buffers import Buffer
from memplan.solver.model.errors import InvalidInput
from memplan.solver.model.plan import Plan
from memplan.solver.model.pools import Pool
from memplan.solver.model.problem import Problem
from memplan.solver.model.rules import View
from memplan.solver.solve import solve as default_solve

FIRST_MEM_ID = 1  # ExecuTorch keeps 0 for constants.


def algorithm(
    *, capacities: Mapping[int, int | None] | None = None, solve: Callable[[Problem], Plan] = default_solve
) -> Callable[..., list[int]]:
    """The planner to pass as `MemoryPlanningPass(memory_planning_algo=...)`.

    `capacities` maps each `mem_id` to its bytes (None: unlimited), fastest memory first. A tensor without
    a preset `mem_id` may go to any of them. Without `capacities`, it goes to `mem_id` 1.
    """
    memories = {FIRST_MEM_ID: None} if capacities is None else _checked(capacities)

    def memplan(
        alignment: int,
        specs: Collection[TensorSpec],
        graph_module: GraphModule,
        graph_signature: Any,
        extra_padding: int,
    ) -> MemoryAlgoResult:
        for spec in specs:
            spec.realign(alignment)
        names = _names(set(specs) - viewed_results(graph_module), graph_module)
        blocks = list(body_blocks(graph_module))
        wishes = [*(spec.mem_id for spec in specs), *(block.preset for block in blocks)]
        presets = {mem_id for mem_id in wishes if mem_id is not None}
        graph_module.meta[PRESET_MEM_IDS] = presets
        pools = _pools(memories, presets, alignment, extra_padding)
        plan = solve(_labelled(_problem(names, blocks, pools, open_to_all=memories.keys()), graph_module))
        result = _apply(plan, names, blocks, pools, extra_padding)
        # Without a proof the stock planner may be ahead. But it knows no capacities, and it can put a
        # tensor over a body's result, or over an alias that outlives its base.
        if plan.status == "optimal" or capacities is not None or blocks or any(map(_base, specs)):
            return result
        stock = greedy(alignment, specs, graph_module, graph_signature, extra_padding)
        return min(result, stock, key=lambda candidate: sum(candidate.bufsizes))

    suite: Callable[..., list[int]] = MemoryPlanningAlgorithmSuite([memplan])
    return suite


def _checked(capacities: Mapping[int, int | None]) -> dict[int, int | None]:
    if not capacities:
        raise InvalidInput("`capacities` is empty. Give the bytes of each mem_id, as in {1: 65536, 2: None}.")
    for mem_id, capacity in capacities.items():
        if not isinstance(mem_id, int) or mem_id < FIRST_MEM_ID:
            raise InvalidInput(f"`capacities` has the key {mem_id!r}. A mem_id is an integer, 1 or more.")
        if capacity is not None and (not isinstance(capacity, int) or capacity < 0):
            raise InvalidInput(
                f"mem_id {mem_id} has the capacity {capacity!r}. Give it in bytes, or None for no limit."
            )
    return dict(capacities)


def _names(wanted: set[TensorSpec], graph_module: GraphModule) -> dict[TensorSpec, str]:
    """The specs in graph order, each named for the node that computes it, so that errors read well."""
    names: dict[TensorSpec, str] = {}
    for node in sorted(graph_module.graph.nodes, key=lambda node: node.target is memory.alloc):
        results = get_node_tensor_specs(node)
        for index, spec in enumerate(results):
            if spec in wanted:
                names.setdefault(spec, node.name if len(results) == 1 else f"{node.name}[{index}]")
    return names


def _pools(
    memories: Mapping[int, int | None], presets: set[int], alignment: int, padding: int
) -> dict[int, Pool]:
    """By `mem_id`, the fastest first. Delegates such as XNNPACK read `padding` bytes past the last tensor."""
    if any(mem_id < FIRST_MEM_ID for mem_id in presets):
        raise InvalidInput(f"A tensor is preset to mem_id {min(presets)}. Planned memory starts at mem_id 1.")
    pools = {}
    for mem_id in *memories, *sorted(presets - memories.keys()):
        capacity = memories.get(mem_id)
        room = None if capacity is None else max(0, capacity - padding)
        pools[mem_id] = Pool(f"mem_id {mem_id}", capacity=room, alignment=alignment)
    return pools


def _base(spec: TensorSpec) -> tuple[TensorSpec, int] | None:
    """The spec that this one is forced to lie in, and where. ExecuTorch 1.5 renamed the fields."""
    if (base := getattr(spec, "storage_base", None)) is not None:
        return base, spec.storage_base_offset
    if (base := getattr(spec, "inplace_base", None)) is not None:
        return base, 0
    return None


def _problem(
    names: Mapping[TensorSpec, str],
    blocks: Sequence[Block],
    pools: Mapping[int, Pool],
    open_to_all: Collection[int],
) -> Problem:
    def candidates(preset: int | None) -> list[str]:
        return [pools[mem_id].name for mem_id in (open_to_all if preset is None else [preset])]

    buffers = [Buffer(b.name, b.size, b.start, b.stop, pools=candidates(b.preset)) for b in blocks]
    views = []
    for spec, name in names.items():
        size, start, stop = spec.allocated_memory, spec.lifetime[0], spec.lifetime[1] + 1
        if (alias := _base(spec)) is None:
            buffers.append(Buffer(name, size, start, stop, pools=candidates(spec.mem_id)))
            continue
        base, offset = alias
        if base not in names:
            raise InvalidInput(
                f"Tensor {name!r} must lie in a tensor that is not planned. Let the pass allocate that one "
                "(alloc_graph_input, alloc_graph_output, alloc_mutable_buffers), or drop the alias."
            )
        views.append(View(name, of=names[base], offset=offset, size=size, start=start, stop=stop))
    return Problem(buffers, pools=pools.values(), views=views)


def _labelled(problem: Problem, graph_module: GraphModule) -> Problem:
    """Name each step for its node, which lifetimes count, and group tensors by module or else by operator."""
    step_names, groups = {}, {}
    for step, node in enumerate(graph_module.graph.nodes):
        # A tensor is born at its `alloc` node, so that step is named for the operator that fills it.
        operator = next(iter(node.users), node) if node.target is memory.alloc else node
        kind = node.op
        if kind == "call_function":
            kind = getattr(operator.target, "__name__", operator.name).partition(".")[0]
            step_names[step] = f"{step} {kind}" if operator is node else f"{step} alloc for {kind}"
        scopes = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path]
        groups[node.name] = scopes[-1].replace(".", "/") if scopes else kind
    by_row = [groups.get(name.partition("[")[0]) for name in problem.names]
    return problem.replace(groups=by_row, step_names=step_names)


def _apply(
    plan: Plan,
    names: Mapping[TensorSpec, str],
    blocks: Sequence[Block],
    pools: Mapping[int, Pool],
    padding: int,
) -> MemoryAlgoResult:
    """Move the bodies into place, and say where this graph's own specs go."""
    mem_ids = {pool.name: mem_id for mem_id, pool in pools.items()}
    for block in blocks:
        block.move(mem_ids[plan[block.name].pool], plan[block.name].offset)
    # Specs that ever share a byte must share a mem_obj_id, so each memory is one object.
    places = {
        spec: SpecAllocResult(mem_ids[plan[name].pool], 0, plan[name].offset) for spec, name in names.items()
    }
    sizes = {mem_ids[pool]: size + padding for pool, size in plan.pool_sizes.items() if size}
    return MemoryAlgoResult(places, [sizes.get(mem_id, 0) for mem_id in range(max(pools) + 1)])
