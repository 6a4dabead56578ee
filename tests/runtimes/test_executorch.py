import pytest

pytest.importorskip("executorch")

from functools import partial

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.memory_planning import Verifier
from executorch.exir.passes import MemoryPlanningPass
from executorch.runtime import Runtime
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

from memplan.runtimes.executorch import algorithm
from memplan.solver.model.errors import Infeasible, InvalidInput
from memplan.solver.model.plan import Plan
from memplan.solver.solve import solve

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x, mask=None):
        normed = self.norms[0](x)
        q, k, v = (
            project(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class VisionTransformer(nn.Module):
    """Laid out like the ViT of `transformers`, which is exported with an all-true attention mask."""

    def __init__(self, layers, width, heads, pixels):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, (pixels // 16) ** 2 + 1, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 10))

    def forward(self, image):
        x = torch.cat([self.token, self.patches(image).flatten(2).transpose(1, 2)], dim=1)
        x = x + self.positions
        tokens = x.shape[1]
        mask = (torch.arange(tokens) >= 0)[:, None].expand(1, 1, tokens, tokens)
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x[:, 0])


class Branching(nn.Module):
    def forward(self, x):
        kept = x.cos()

        def positive(x):
            return torch.cond(x.max() > 2, lambda x: x.sin() * x.exp(), lambda x: x.tanh() + x, (x,)) * 2

        return torch.cond(x.sum() > 0, positive, lambda x: (x * x).sigmoid() - x, (x * 3,)) + kept


class TwoConds(nn.Module):
    """The first result must survive the second cond. The stock planner overwrites it."""

    def forward(self, x):
        first = torch.cond(x.sum() > 0, lambda x: x.sin() * 2, lambda x: x.cos() + 1, (x,))
        second = torch.cond(x.max() > 3, lambda x: x.exp() * 3, lambda x: x.tanh() - 1, (x,))
        return first * second


class Loops(nn.Module):
    def forward(self, x):
        rows = x.view(4, 64)
        mapped = map_rows(lambda row, bias: (row.sin() + bias).exp(), rows * 0.5, rows[0].cos())
        last, scanned = scan(lambda held, row: ((held + row).sin(), held * row), rows[1] * 2, mapped)
        return scanned + last + mapped


class ViewedResult(nn.Module):
    """The stock planner gives the view bytes that the cond never writes."""

    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        return chosen.view(16, 16) * 2


class ViewedOperands(nn.Module):
    """Likewise for a body's view of a tensor from outside."""

    def forward(self, x):
        rows, bias = x.view(4, 64) * 0.5, x[:64].cos()
        return map_rows(lambda row, bias: row.view(8, 8).sin() + bias.view(8, 8), rows, bias) * 2


class ReturnedAndViewed(nn.Module):
    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        return chosen, chosen.view(16, 16) * 2


class Chain(nn.Module):
    def forward(self, x):
        early = x.sin()
        return early.cos().exp().tanh() * (x + 1).sigmoid()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(256))

    def forward(self, x):
        self.total.mul_((x.sum() > 0).float()).add_(x.sin())
        return (self.total.cos() * x).exp()


class Marking(MemoryPlanningPass):
    """Lets `mark` see each node before planning, as backends' own passes do."""

    def __init__(self, mark, **options):
        super().__init__(**options)
        self.mark = mark

    def run(self, graph_module, graph_signature=None):
        for module in graph_module.modules():
            for node in module.graph.nodes:
                self.mark(node, str(node.target))
        return super().run(graph_module, graph_signature)


class Exported:
    def __init__(self, graph, planning, partitioner=None):
        edge = (
            to_edge_transform_and_lower(graph, partitioner=[partitioner]) if partitioner else to_edge(graph)
        )
        self.program = edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planning))
        self.sizes = self.program.executorch_program.execution_plan[0].non_const_buffer_sizes

    def run(self, inputs):
        method = Runtime.get().load_program(self.program.buffer).load_method("forward")
        return torch.stack([method.execute([x])[0].clone() for x in inputs])

    def check_storage(self):
        exported = self.program.exported_program()
        Verifier(exported.graph_module, True, True, True, exported.graph_signature).verify_storage_reuse()


def export(module, *shape):
    torch.manual_seed(0)
    inputs = [torch.randn(shape) + shift for shift in (-1, 1, 3)] + [torch.full(shape, 0.1)]
    return torch.export.export(module.eval(), (inputs[0],)), inputs


def ours(**options):
    return MemoryPlanningPass(memory_planning_algo=algorithm(**options))


def compare(module, shape, partitioner=None):
    graph, inputs = export(module, *shape)
    stock, planned = (Exported(graph, planning, partitioner) for planning in (MemoryPlanningPass(), ours()))
    planned.check_storage()
    outputs = planned.run(inputs[:2] if len(shape) == 4 else inputs)
    assert torch.equal(outputs, stock.run(inputs[: len(outputs)]))
    assert not torch.equal(outputs[0], outputs[1])
    return stock.sizes, planned.sizes


def test_vit_tiny_needs_a_quarter_less_than_stock():
    stock, planned = compare(VisionTransformer(layers=4, width=192, heads=3, pixels=224), (1, 3, 224, 224))
    assert planned[0] == 0
    assert sum(planned) <= 0.75 * sum(stock)


def test_xnnpack_gets_its_padding():
    plans = []

    def remembering(problem):
        plans.append(solve(problem))
        return plans[-1]

    graph, inputs = export(Block(width=32, heads=2), 1, 9, 32)
    stock = Exported(graph, MemoryPlanningPass(), XnnpackPartitioner())
    planned = Exported(graph, ours(solve=remembering), XnnpackPartitioner())
    assert planned.sizes == [0, plans[0].peak + 64]
    assert planned.sizes[1] <= stock.sizes[1]
    assert torch.equal(planned.run(inputs), stock.run(inputs))


@pytest.mark.parametrize("module", [Branching, Counter])
def test_nested_branches_and_mutable_buffers_match_stock(module):
    stock, planned = compare(module(), (256,))
    assert sum(planned) <= sum(stock)


@pytest.mark.parametrize("module", [TwoConds, Loops, ViewedResult, ViewedOperands])
def test_results_survive_the_bodies_that_run_after_them(module):
    graph, inputs = export(module(), 256)
    found = Exported(graph, ours()).run(inputs)
    torch.testing.assert_close(found, torch.stack([module()(x) for x in inputs]), rtol=1e-4, atol=1e-4)


def test_a_result_that_is_returned_and_viewed_is_refused():
    with pytest.raises(InvalidInput, match="remove_view_copy=False"):
        Exported(export(ReturnedAndViewed(), 256)[0], ours())


def test_a_body_that_two_nodes_share_is_refused():
    conds = []

    def share(node, target):
        if target == "cond":
            conds.append(node)
            node.update_arg(1, conds[0].args[1])

    with pytest.raises(InvalidInput, match="Several nodes run the body"):
        Exported(export(TwoConds(), 256)[0], Marking(share, memory_planning_algo=algorithm()))


def test_a_broken_plan_changes_the_outputs():
    graph, inputs = export(Chain(), 256)
    broken = ours(solve=lambda problem: Plan.from_offsets(problem, [0] * len(problem)))
    assert not torch.allclose(Exported(graph, broken).run(inputs), Chain()(torch.stack(inputs)))


def test_an_unproved_plan_never_loses_to_stock():
    graph, inputs = export(Chain(), 256)
    wasteful = ours(solve=lambda problem: Plan.from_offsets(problem, problem.size.cumsum() - problem.size))
    planned = Exported(graph, wasteful)
    assert planned.sizes == Exported(graph, MemoryPlanningPass()).sizes
    torch.testing.assert_close(planned.run(inputs), Chain()(torch.stack(inputs)))


def test_a_preset_mem_id_is_kept_even_if_only_a_branch_uses_it():
    def mark(node, target):
        if "aten.tanh" in target:
            node.meta["spec"].mem_id = 3

    graph, inputs = export(Branching(), 256)
    planned = Exported(graph, Marking(mark, memory_planning_algo=algorithm(), alignment=64))
    assert planned.sizes[2:] == [0, 1024]
    torch.testing.assert_close(planned.run(inputs), torch.stack([Branching()(x) for x in inputs]))


def in_place(node, target):
    if any(f"aten.{name}" in target for name in ("cos", "exp", "tanh", "sigmoid")):
        node.meta["_share_alloc_with_arg_idx"] = 0


def test_a_chain_of_forced_aliases_stays_in_its_base():
    graph, inputs = export(Chain(), 256)
    planned = Exported(graph, Marking(in_place, memory_planning_algo=algorithm()))
    nodes = planned.program.exported_program().graph.nodes
    offsets = {
        str(n.target).split(".")[1]: n.meta["spec"].mem_offset for n in nodes if "aten." in str(n.target)
    }
    assert offsets["sin"] == offsets["cos"] == offsets["exp"] == offsets["tanh"] != offsets["sigmoid"]
    torch.testing.assert_close(planned.run(inputs), Chain()(torch.stack(inputs)))


def test_an_alias_may_lie_at_an_offset_in_its_base():
    class Tail(nn.Module):
        def forward(self, x):
            return x.sin()[192:] * x.cos().max()

    specs = []

    def mark(node, target):
        if "aten.slice_copy" in target:
            specs.extend([node.meta["spec"], node.args[0].meta["spec"]])
            specs[0].storage_base, specs[0].storage_base_offset = specs[1], 768

    graph, inputs = export(Tail(), 256)
    planned = Exported(graph, Marking(mark, memory_planning_algo=algorithm()))
    assert specs[0].mem_offset == specs[1].mem_offset + 768
    torch.testing.assert_close(planned.run(inputs), torch.stack([Tail()(x) for x in inputs]))


def test_an_alias_of_an_unplanned_tensor_is_refused():
    graph, _ = export(nn.Tanh(), 256)
    with pytest.raises(InvalidInput, match="must lie in a tensor that is not planned"):
        Exported(graph, Marking(in_place, memory_planning_algo=algorithm(), alloc_graph_input=False))


@pytest.mark.parametrize("module", [Chain, TwoConds])
def test_what_does_not_fit_the_fast_memory_spills(module):
    graph, inputs = export(module(), 256)
    planned = Exported(graph, ours(capacities={2: 2048, 1: None}, solve=partial(solve, effort=0.2)))
    assert planned.sizes[1] > 0
    assert 1024 < planned.sizes[2] <= 2048
    torch.testing.assert_close(planned.run(inputs), torch.stack([module()(x) for x in inputs]))


def test_a_capacity_that_is_too_small_names_the_nodes():
    with pytest.raises(Infeasible, match="aten_"):
        Exported(export(Chain(), 256)[0], ours(capacities={1: 2048}))


@pytest.mark.parametrize("capacities", [{}, {0: 64}, {"sram": 64}, {1: -1}, {1: "64KiB"}])
def test_malformed_capacities_are_refused_at_once(capacities):
    with pytest.raises(InvalidInput, match="mem_id"):
        algorithm(capacities=capacities)


def test_tensors_are_grouped_by_module_and_born_at_the_step_of_their_operator():
    problems = []
    planner = algorithm(solve=lambda problem: problems.append(problem) or solve(problem))
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(memory_planning_algo=planner))
    model = nn.Sequential(nn.Sequential(nn.Tanh()), nn.Sigmoid())
    to_edge(torch.export.export(model, (torch.ones(4),))).to_executorch(config)
    producers = [
        (b.group, problems[-1].step_names.get(b.start, "").split()[-1:]) for b in problems[-1].buffers
    ]
    assert producers == [("placeholder", []), ("0/0", ["tanh"]), ("1", ["sigmoid"])]
