"""Random programs that use every part of the IR. Few shapes and much reuse give the passes work to do."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from memplan import ir

SHAPES = [(4,), (4,), (1, 4), (1, 4), (2, 4), (2, 4), (8,), (4, 4), ()]


def i32(shape):
    return ir.TensorType("i32", tuple(shape))


@dataclass
class Visible:
    """What the next statement may use."""

    readable: list = field(default_factory=list)
    writable: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    depth: int = 0

    def inner(self):
        return Visible(list(self.readable), list(self.writable), list(self.variables), self.depth + 1)


class Generator:
    """Most of its programs are valid. The rest overlap operands or read what is not yet written."""

    def __init__(self, seed, weights=None):
        self.random = random.Random(seed)
        self.b = ir.Builder(alignment=self.random.choice([4, 16]))
        self.count = 0
        self.origin = {}
        self.functions = []
        self.deallocs = []
        # Each program favours a few kinds of statement, so that rare combinations come up.
        kinds = weights or dict.fromkeys(STATEMENTS, 1)
        self.weights = {kind: weight * self.random.choice([0.2, 1, 1, 5]) for kind, weight in kinds.items()}
        self.alloc_rate = self.random.choice([0, 0, 0.3, 0.9])

    def program(self):
        b = self.b
        sources = [b.input(self.name("x"), i32(shape)) for shape in [(4,), (2, 4)]]
        sources.append(b.constant(self.name("c"), i32((1, 4))))
        kept = [b.state(self.name("s"), self.type()), b.external(self.name("e"), self.type())]
        for _ in range(self.random.randrange(3)):
            self.function(Visible([sources[0], sources[2], kept[0]], [kept[0]], depth=1))
        for entry in ["main", "other"][: 1 + self.chance(0.15)]:
            self.seen = Visible(sources + kept, list(kept))
            with b.function(entry), self.block():
                outputs = [b.output(self.name("y"), self.type()) for _ in range(2)]
                self.seen.writable += outputs[: self.random.randrange(3)]
                self.statements(self.random.randint(3, 10))
                for output in outputs:
                    self.finish(output)
        return b.build()

    def function(self, visible):
        name, self.seen = self.name("f"), visible
        with self.b.function(name), self.block():
            parameters = {
                mode: self.b.parameter(self.name("p"), self.type(), mode) for mode in ("out", "inout", "in")
            }
            self.seen.readable += [parameters["inout"], parameters["in"]]
            self.seen.writable += [parameters["out"], parameters["inout"]]
            self.statements(self.random.randint(1, 4))
            self.finish(parameters["out"])
        self.functions.append((name, {mode: value.type for mode, value in parameters.items()}))

    def finish(self, result):
        if self.chance(0.5):
            opcode = self.random.choice(["relu", "copy", "neg"])
            self.b.op(opcode, result, self.source(result.type, apart=[result]))
        else:
            self.b.op("digest", result, [self.source(apart=[result]) for _ in range(4)])

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def type(self):
        return i32(self.random.choice(SHAPES))

    def pick(self, values, type, apart):
        taken = {self.origin.get(value.name, value.name) for value in apart}
        values = [
            v for v in values if type in (None, v.type) and self.origin.get(v.name, v.name) not in taken
        ]
        return values and self.random.choice(values[-2:] if self.chance(0.6) else values)

    def source(self, type=None, apart=()):
        if not (value := self.pick(self.seen.readable, type, apart)):
            other = self.pick(self.seen.readable, None, ())
            value = self.fresh(type)
            self.b.op("make", value, other)
            self.define(value)
        return value

    def target(self, type=None, apart=()):
        return (self.chance(0.3) and self.pick(self.seen.writable, type, apart)) or self.fresh(type)

    def updatable(self, type=None, apart=()):
        value = self.pick([v for v in self.seen.readable if v in self.seen.writable], type, apart)
        if not value:
            value = self.fresh(type)
            self.b.op("fill", value)
            self.define(value)
        return value

    def fresh(self, type=None):
        tensor = self.b.tensor(self.name("t"), type or self.type(), lift=self.chance(0.8))
        if self.chance(self.alloc_rate):
            self.b.alloc(tensor)
            self.deallocs[-1].append(tensor)
        return tensor

    def define(self, *values):
        self.seen.readable += values
        self.seen.writable += [value for value in values if value not in self.seen.writable]

    def expression(self, depth=2):
        if depth and self.chance(0.5):
            return ir.Binary(
                self.random.choice("++-*"), self.expression(depth - 1), self.expression(depth - 1)
            )
        if self.seen.variables and self.chance(0.5):
            return self.random.choice(self.seen.variables[-2:])
        return self.element(self.pick(self.seen.readable, None, ()))

    def element(self, value):
        def index(extent):
            if self.seen.variables and self.chance(0.5):
                return self.random.choice(self.seen.variables) % extent
            return self.random.randrange(extent)

        return value[tuple(map(index, value.type.shape))]

    @contextmanager
    def block(self):
        """Yields a list that ends up holding the block's own values that may be used after it."""
        outer, self.seen = self.seen, self.seen.inner()
        self.deallocs.append([])
        survivors = []
        yield survivors
        freed = self.deallocs.pop()
        self.b.dealloc(*freed)
        gone = {tensor.name for tensor in freed}
        survivors += [
            value
            for value in self.seen.readable[len(outer.readable) :]
            if self.origin.get(value.name, value.name) not in gone and value in self.seen.writable
        ]
        self.seen = outer

    def statements(self, count):
        for _ in range(count):
            kinds = [kind for kind in self.weights if self.seen.depth < 4 or kind not in NESTING]
            getattr(self, self.random.choices(kinds, [self.weights[kind] for kind in kinds])[0])()

    # Statements

    def opaque(self):
        ins = [self.source() for _ in range(self.random.randint(1, 2))]
        if self.chance(0.4):  # An input that dies here.
            ins.insert(0, self.fresh())
            self.b.op("make", ins[0], ins[1])
        outs = [self.target(apart=ins), *([self.fresh()] if self.chance(0.2) else [])]
        lead = self.random.choice([None, 0, 8])
        self.b.op(
            self.random.choice(["conv", "pool"]),
            outs,
            ins,
            scratch=[self.fresh()] if self.chance(0.2) else [],
            effects=self.chance(0.1),
            handovers=[ir.Handover(outs[0].name, ins[0].name, lead)] if self.chance(0.5) else [],
        )
        self.define(*outs)

    def in_place(self):
        opcode, arity = self.random.choice(
            [("neg", 1), ("sigmoid", 1), ("add", 2), ("batchedadd", 2), ("copy", 1)]
        )
        ins = [self.source()]
        ins += [self.source(ins[0].type) for _ in range(arity - 1)]
        same = ins[0] in self.seen.writable and self.chance(0.15)
        out = ins[0] if same else self.target(ins[0].type, apart=ins)
        self.b.op(opcode, out, ins, keep=self.chance(0.05))
        self.define(out)

    def update(self):
        value = self.updatable()
        if self.chance(0.5):
            self.b.op("accumulate", inouts=value, ins=self.source(apart=[value]))
        else:
            ins = [self.source(value.type, apart=[value]), self.source(i32(()), apart=[value])]
            self.b.op("neg", value, ins, predicated=True)

    def observe(self):
        self.b.op("print", ins=self.source())

    def view(self):
        source = self.source()
        shape = source.type.shape
        if len(shape) == 2 and self.chance(0.6):
            type, at = i32(self.random.choice([(4,), (1, 4)])), (self.random.randrange(shape[0]), 0)
        else:
            type, at = i32(self.random.choice([s for s in SHAPES if math.prod(s) == source.type.count])), None
        view = self.b.view(self.name("v"), source, type, at)
        self.origin[view.name] = self.origin.get(source.name, source.name)
        self.seen.readable.append(view)
        self.seen.writable += [view] * (source in self.seen.writable)

    def extract(self):
        source = self.source(i32(self.random.choice([(2, 4), (4, 4)])))
        shape = self.random.choice([(1, 4), (1, 4), (2, 4), (2, 2)])
        offsets = [self.random.randint(0, n - m) for n, m in zip(source.type.shape, shape, strict=True)]
        out = self.target(i32(shape), apart=[source])
        self.b.op("extracttensor", out, source, attributes={"offsets": offsets})
        if shape in SHAPES:
            self.define(out)
        else:
            self.b.op("print", ins=out)

    def insert(self):
        parts = [self.source(i32((1, 4))) for _ in range(self.random.randint(1, 2))]
        whole = self.updatable(i32((2, 4)), apart=parts)
        for part in parts:
            self.b.op(
                "inserttensor", inouts=whole, ins=part, attributes={"offsets": [self.random.randrange(2), 0]}
            )
        self.define(whole)

    def concat(self):
        shape, whole = self.random.choice([((1, 4), (2, 4)), ((2, 4), (4, 4)), ((4,), (8,))])
        parts = []
        for _ in range(2):
            parts.append(self.source(i32(shape), apart=parts * self.chance(0.9)))
        out = self.target(i32(whole), apart=parts)
        self.b.op("concat", out, parts, attributes={"axis": 0})
        self.seen.readable = [
            v for v in self.seen.readable if v not in parts or v.name[0] != "t" or self.chance(0.3)
        ]
        self.define(out)

    def let(self):
        value = None if self.chance(0.1) else self.expression()
        variable = self.b.let(self.name("n"), value)
        if self.chance(0.5):
            self.seen.variables.append(variable)
            return
        # Used just once, perhaps after what it loaded has changed.
        if isinstance(value, ir.Load) and value.tensor in [each.name for each in self.seen.writable]:
            self.b.store(value, value + 1)
        self.statements(self.random.randrange(2))
        variable = self.b.let(self.name("n"), variable + 1) if self.chance(0.3) else variable
        self.b.store(self.element(self.updatable()), variable)

    def store(self):
        self.b.store(self.element(self.updatable()), self.expression())

    def call(self):
        if self.functions:
            name, types = self.random.choice(self.functions)
            given = self.source(types["in"])
            updated = self.updatable(types["inout"], apart=[given])
            out = self.target(types["out"], apart=[given, updated])
            self.b.call(name, out, given, inouts=updated)
            self.define(out)

    def loop(self):
        count = self.random.choice([0, 1, 2, 3, 3, None, None])
        first = self.source() if self.chance(0.5) else None
        bound = ir.Binary("%", self.expression(), 3) if count is None else count
        with self.b.loop(self.name("i"), bound) as index, self.block() as survivors:
            self.seen.variables.append(index)
            if first:
                following = self.b.tensor(self.name("t"), first.type)
                carried = self.b.carry(self.name("t"), first, following)
                self.seen.readable.append(carried)
            self.statements(self.random.randint(1, 3))
            if first:
                self.no_checkpoint(following, carried)
        self.define(*(survivors if count else []), *([carried] if first else []))

    def no_checkpoint(self, following, carried):
        if self.chance(0.5):
            self.b.op(self.random.choice(["add", "step"]), following, [carried, self.source(carried.type)])
        else:
            self.sweep(
                following.type.shape, lambda at: self.b.store(following[at], carried[at] + self.expression(0))
            )

    def branch(self):
        joined = self.target() if self.chance(0.5) else None
        for arm in [self.b.branch(ir.Binary("%", self.expression(), 2)), self.b.otherwise()]:
            with arm, self.block():
                self.statements(self.random.randint(0, 2))
                if joined:
                    self.finish(joined)
        self.define(*([joined] if joined else []))

    def regions(self):
        given = self.source()
        out, regions = self.fresh(), []
        for _ in range(self.random.randint(1, 2)):
            with self.b.region() as region, self.block():
                self.statements(self.random.randint(1, 2))
            regions.append(region)
        self.b.op("while", out, given, regions=regions)
        self.define(out)

    def sweep(self, shape, body, at=()):
        """Call `body` with subscripts that run over `shape`."""
        if not shape:
            return body(at)
        with self.b.loop(self.name("j"), shape[0]) as index:
            return self.sweep(shape[1:], body, (*at, index))

    def pipeline(self):
        """A producer and consumers that share some loops, tiled or not, with some reads shifted."""
        rows = self.random.choice([2, 4])
        source, temporary = self.source(i32((rows, 4))), self.fresh(i32((rows, 4)))
        out = self.target(i32((rows, 4)), apart=[source])
        counts = [rows, 2, 2]
        shared = self.random.randint(0, 3)

        def produce(at):
            row, column = at[0], at[1] * 2 + at[2]
            self.b.store(temporary[row, column], source[row, column] + self.expression(0))

        def consume(at):
            row, column = at[0], at[1] * 2 + at[2]
            self.b.store(out[row, column], temporary[row, column] * 3)
            if self.chance(0.3):
                back = self.random.choice([(row, 1, 0), (column, 0, 1), (at[2], 0, 1)])
                with self.b.branch(back[0] > 0):
                    self.b.store(
                        out[row, column], out[row, column] + temporary[row - back[1], column - back[2]]
                    )
            if self.chance(0.15):
                self.b.store(temporary[row, column], temporary[row, column] + 1)
                self.b.store(
                    out[row, column], out[row, column] + temporary[row, self.random.choice([0, column])]
                )

        self.sweep(
            counts[:shared], lambda at: [self.sweep(counts[shared:], f, at) for f in (produce, consume)]
        )
        self.define(out, *[temporary] * self.chance(0.15))

    def elementwise(self):
        """One or two element-by-element statements in one nest, some of them transposing."""
        shape = self.random.choice([(4,), (4, 4)])
        values = [
            self.source(i32(shape)),
            *(self.fresh(i32(shape)) for _ in range(self.random.randint(1, 2))),
        ]

        def body(at):
            for position, value in enumerate(values[1:]):
                read = at[::-1] if position == 0 and self.chance(0.2) else at
                self.b.store(
                    value[at], values[self.random.randint(0, position) * (read is at)][read] + at[0] + 1
                )

        self.sweep(shape, body)
        self.define(*values[1:])

    def parallel(self):
        source, out = self.source(i32((4,))), self.fresh(i32((4,)))
        with self.b.loop(self.name("j"), 4, parallel=True) as index:
            self.b.store(out[index], source[3 - index] + index)
        self.define(out)


NESTING = ("loop", "branch", "regions")
STATEMENTS = (
    *NESTING, "opaque", "in_place", "update", "observe", "view", "extract", "insert", "concat", "let",
    "store", "call", "pipeline", "elementwise", "parallel",
)  # fmt: skip


def valid_programs(seeds, weights=None):
    """Each seed whose program verifies, with that program."""
    for seed in seeds:
        program = Generator(seed, weights).program()
        try:
            ir.verify(program)
        except ir.InvalidProgram:
            continue
        yield seed, program
