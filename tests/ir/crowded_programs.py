"""Short random programs over a handful of tensors, so that every use collides with another.

Little is done to keep them valid: the verifier and a plain run weed out the rest. What survives sits close
to the edge of each pass's conditions.
"""

import random

from memplan import ir

DECLARATIONS = """
alignment 8
input x: i32[4,2]
output y: i32[2,2]
activation p: i32[1,2]; activation q: i32[1,2]; activation r: i32[1,2]
activation m: i32[2,2]; activation n: i32[2,2]; activation big: i32[4,2]
view m0: i32[1,2] of m; view m1: i32[1,2] of m at [1,0]
"""
ROWS, SQUARES = ["p", "q", "r", "m0", "m1"], ["m", "n", "y"]
ORIGINS = {"m0": "m", "m1": "m"}

THEMES = [
    {"fill": 2, "extract": 5, "copy": 4, "update": 2, "observe": 2, "block": 1},
    {"fill": 5, "insert": 4, "concat": 4, "copy": 1, "update": 1, "observe": 1, "block": 2},
    {"fill": 3, "apply": 4, "copy": 1, "update": 2, "observe": 3, "block": 5},
    {"fill": 1, "let": 6, "store": 5, "observe": 1, "block": 2},
    {"nest": 1},
]


class Crowded:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.theme = THEMES[seed % len(THEMES)]
        self.written = []
        self.lets = []
        self.conditions = []
        self.count = 0

    def text(self):
        body = [
            self.statement(0)
            for _ in range(self.random.randint(*((1, 2) if "nest" in self.theme else (2, 7))))
        ]
        if "nest" not in self.theme:
            body.append(f"print in:{[*'x', *self.written][-1]}")
        elif self.random.random() < 0.5:
            body.append(f"for i < 2 {{ for j < 2 {{ y[i, j] = {self.written[-1]}[i, j] }} }}")
        return f"{DECLARATIONS}function main {{\n" + "\n".join(body) + "\n}"

    def statement(self, depth):
        return getattr(self, self.random.choices(list(self.theme), list(self.theme.values()))[0])(depth)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def instruction(self, opcode, outs, ins, rest="", mode="out"):
        """Each of `outs` and `ins` is a list of choices. An input that is not yet written is filled first."""
        lines, chosen = [], []
        for choices in ins:
            known = [name for name in reversed(self.written) if name in choices and name not in chosen]
            fresh = self.random.choice(choices)
            chosen.append(self.random.choice(known[:2]) if known and self.random.random() < 0.8 else fresh)
            if chosen[-1] not in [*self.written, "x"]:
                lines.append(self.instruction("fill", [chosen[-1]], []))
        apart = [n for n in outs if ORIGINS.get(n, n) not in [ORIGINS.get(each, each) for each in chosen]]
        out = self.random.choice(apart or outs)
        if mode == "inout" and out not in self.written:
            lines.append(self.instruction("fill", [out], []))
        self.written.append(out)
        operands = "".join(f" in:{name}" for name in chosen)
        rest = rest.format(out=out, first=chosen[0] if chosen else "")
        return "\n".join([*lines, f"{opcode} {mode}:{out}{operands} unique={self.name('u')} {rest}"])

    def fill(self, _):
        return self.instruction("fill", [*ROWS, *SQUARES], [])

    def apply(self, _):
        like = self.random.choice([ROWS, SQUARES])
        if self.random.random() < 0.5:
            return self.instruction("sigmoid", like, [like])
        return self.instruction("conv", like, [like, [*ROWS, "x"]], "@handover=[{out},{first}]")

    def update(self, _):
        targets = self.written[-3:] or ROWS
        if self.random.random() < 0.5:
            return self.instruction("step", targets, [], mode="inout")
        return self.instruction("maybe", targets, [["x"]], "@predicated")

    def copy(self, _):
        like = self.random.choice([ROWS, SQUARES])
        return self.instruction("copy", like, [like])

    def extract(self, _):
        outs, ins = self.random.choice([(ROWS, SQUARES), (SQUARES, ["big"])])
        return self.instruction("extracttensor", outs, [ins], f"offsets=[{self.random.randrange(2)},0]")

    def insert(self, _):
        outs, ins = self.random.choice([(SQUARES, ROWS), (["big"], SQUARES)])
        return self.instruction(
            "inserttensor", outs, [ins], f"offsets=[{self.random.randrange(2)},0]", "inout"
        )

    def concat(self, _):
        outs, ins = self.random.choice([(SQUARES, ROWS), (["big"], SQUARES)])
        return self.instruction("concat", outs, [ins, ins])

    def observe(self, _):
        return f"print in:{self.random.choice(self.written[-4:] or ['x'])}"

    def scalar(self):
        if self.lets and self.random.random() < 0.7:
            return self.lets.pop(self.random.randrange(len(self.lets)))
        return "p[0, 0]"

    def with_p(self, line):
        return line if "p" in self.written else f"{self.instruction('fill', ['p'], [])}\n{line}"

    def let(self, _):
        name, value = self.name("v"), self.scalar()
        self.lets.append(name)
        return self.with_p(f"let {name} = {value} + 1")

    def store(self, _):
        return self.with_p(f"p[0, 0] = {self.scalar()} * 3 + 1")

    def block(self, depth):
        if depth > 1 + (self.random.random() < 0.3):
            return self.observe(depth)

        def arm():
            outer = set(self.lets)
            lines = [self.statement(depth + 1) for _ in range(self.random.randint(1, 3))]
            self.lets = [name for name in self.lets if name in outer]
            return "{\n" + "\n".join(lines) + "\n}"

        if depth == 0 and self.random.random() < 0.7:
            count = self.random.choice([1, 2, 3, "x[0, 1]"])
            self.conditions = ["i % 2", "i == 0"]
            return f"for i < {count} {arm()}"
        condition = self.random.choice([f"x[{self.random.randrange(4)}, 0] % 2", *self.conditions * depth])
        self.conditions *= depth
        return f"if {condition} {arm()}" + (f" else {arm()}" if self.random.random() < 0.5 else "")

    def nest(self, _):
        """Stores and loads in loops over i, j and k, some guarded, with any mix of subscripts."""

        def element(names, loops):
            usual = [loops[-2], loops[-1]] if len(loops) > 1 else [loops[0], "0"]
            odd = [self.random.choice([*loops, "0", "1", f"1 - {loops[-1]}"]) for _ in range(2)]
            return f"{self.random.choice(names)}[{', '.join(usual if self.random.random() < 0.85 else odd)}]"

        def statement(loops):
            if len(loops) < 3 and self.random.random() < [1, 0.95, 0.25][len(loops)]:
                index = "ijk"[len(loops)]
                inner = [statement([*loops, index]) for _ in range(self.random.choice([1, 1, 2, 2, 3]))]
                return f"for {index} < 2 {{ {'; '.join(inner)} }}"
            source = element(self.written[-2:] or ["x"], loops)
            target = self.random.choice(["m", "n", "n", "y", "y"] if self.written else ["m"])
            self.written += [target] * (target != "y")
            line = f"{element([target], loops)} = {source} * 5 + {' + 2 * '.join(loops)} + {self.name('')}"
            return (
                f"if {loops[0]} == {self.random.randrange(2)} {{ {line} }}"
                if self.random.random() < 0.1
                else line
            )

        return statement([])


def inputs_of(seed):
    chooser = random.Random(seed)
    return {"x": [[chooser.randrange(3) * (seed > 0) for _ in range(2)] for _ in range(4)]}


def crowded_programs(seeds):
    """Each seed whose program verifies and runs, with that program."""
    for seed in seeds:
        text = Crowded(seed).text()
        if "nest" in THEMES[seed % len(THEMES)]:
            text = text.replace("\nview", "\n# view")  # Views would pin down the layout.
        try:
            program = ir.parse(text)
            for inputs in range(3):
                ir.run(program, inputs_of(inputs))
        except ir.InvalidProgram:
            continue
        yield seed, program
