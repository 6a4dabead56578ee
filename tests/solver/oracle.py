"""Brute force over (step, byte) cells, straight from a problem's JSON form. It uses none of memplan."""

from itertools import combinations, product

STEPS = range(-1, 12)


class Oracle:
    def __init__(self, spec):
        self.spec = spec
        self.buffers = {b["name"]: b for b in spec["buffers"]}
        self.views = {v["name"]: v for v in spec.get("views", ())}
        self.pools = spec.get("pools") or [{"name": "workspace"}, {"name": "constants", "read_only": True}]
        self.cells = {name: self._cells(name) for name in self.buffers}
        self._distances = {}

    def window(self, name):
        """The buffer that owns `name`, and the bytes of it that `name` covers."""
        if name in self.buffers:
            return name, range(self.buffers[name]["size"])
        view = self.views[name]
        owner, parent = self.window(view["of"])
        return owner, parent[view["offset"] : view["offset"] + view["size"]]

    def steps(self, name):
        """The lifetime of a buffer or view, gaps included."""
        stated = self.buffers.get(name) or self.views[name]
        if "start" in stated:
            return range(stated["start"], stated["stop"])
        return self.steps(stated["of"]) if "of" in stated else STEPS

    def _cells(self, name):
        buffer = self.buffers[name]
        cells = set(product(self.steps(name), range(buffer["size"])))
        for gap in buffer.get("gaps", ()):
            kept = range(*gap.get("keep", (0, 0)))
            cells -= {(t, byte) for t, byte in cells if gap["start"] <= t < gap["stop"] and byte not in kept}
        for view in self.views.values():
            owner, window = self.window(view["name"])
            if owner == name:
                cells |= set(product(self.steps(view["name"]), window))
        return cells

    def candidates(self, name):
        buffer = self.buffers[name]
        pools = [
            index
            for index, pool in enumerate(self.pools)
            if all(target in pool.get("targets", [target]) for target in buffer.get("targets", ()))
            and pool["name"] in buffer.get("pools", [pool["name"]])
            and (buffer.get("read_only") or not pool.get("read_only"))
        ]
        flash = [index for index in pools if self.pools[index].get("read_only")]
        return flash if flash and "pools" not in buffer else pools

    def price(self, index):
        kind = [bool(pool.get("read_only")) for pool in self.pools]
        return self.pools[index].get("cost", kind[:index].count(kind[index]))

    def may_sit(self, name, index, offset):
        buffer, pool = self.buffers[name], self.pools[index]
        if index not in self.candidates(name) or offset != buffer.get("offset", offset):
            return False
        address, held = pool.get("base", 0) + offset, range(offset, offset + buffer["size"])
        return not held or (
            address % buffer.get("alignment", 1) == 0
            and address % pool.get("alignment", 1) == 0
            and not any(lo <= byte < hi for lo, hi in pool.get("reserved", ()) for byte in held)
            and self.rounded(index, held.stop) <= pool.get("capacity", 1 << 60)
        )

    def rounded(self, index, top):
        while top % self.pools[index].get("alignment", 1):
            top += 1
        return top

    def clash(self, a, b, distance):
        """Whether `a` and `b` break a rule when, in one pool, `b` is `distance` above `a`."""
        if (a, b, distance) not in self._distances:
            self._distances[a, b, distance] = self._clash(a, b, {a: 0, b: distance})
        return self._distances[a, b, distance]

    def _clash(self, a, b, at):
        def offset_of(name):
            return at[name] if name in at else offset_of(self.views[name]["of"]) + self.views[name]["offset"]

        def bytes_of(name):
            owner, window = self.window(name)
            return {at[owner] + byte for byte in window}

        def between_them(*names):
            return {self.window(name)[0] for name in names} == {a, b}

        pairs = [pair for pair in self.spec.get("conflicts", ()) if between_them(*pair)]
        if self.buffers[a].get("read_only") or self.buffers[b].get("read_only"):
            pairs.append((a, b))
        if any(bytes_of(x) & bytes_of(y) for x, y in pairs):
            return True
        for rule in (*self.spec.get("in_place", ()), *self.spec.get("overlaps", ())):
            if between_them(rule["output"], rule["input"]):
                output, source = offset_of(rule["output"]), offset_of(rule["input"])
                if (output + rule["lead"] <= source) if "lead" in rule else (output == source):
                    return False
        shared = {(t, byte + at[b]) for t, byte in self.cells[b]} & self.cells[a]
        return bool(shared) and self.spec.get("timeline", True)

    def is_valid(self, placed):
        """`placed` maps each buffer's name to its pool's index and its offset."""
        return all(self.may_sit(name, *place) for name, place in placed.items()) and not any(
            pool_a == pool_b and self.clash(a, b, at_b - at_a)
            for (a, (pool_a, at_a)), (b, (pool_b, at_b)) in combinations(placed.items(), 2)
        )

    def optimum(self):
        """The least (cost, peak), or None if there is no plan."""
        if not all(map(self.candidates, self.buffers)):
            return None
        names = [name for name, buffer in self.buffers.items() if buffer["size"]]
        results, known = [], {}
        for choice in product(*map(self.candidates, names)):
            sizes = []
            for index in set(choice):
                key = (
                    index,
                    tuple(name for name, chosen in zip(names, choice, strict=True) if chosen == index),
                )
                if key not in known:
                    known[key] = self._least_size(*key)
                sizes.append(known[key])
            if None not in sizes:
                weights = [self.buffers[name].get("weight", self.buffers[name]["size"]) for name in names]
                cost = sum(weight * self.price(index) for weight, index in zip(weights, choice, strict=True))
                results.append((cost, sum(sizes)))
        return min(results, default=None)

    def _least_size(self, index, names):
        pool, buffers = self.pools[index], [self.buffers[name] for name in names]
        fixed = [hi for _, hi in pool.get("reserved", ())] + [b.get("offset", 0) for b in buffers]
        top = max(fixed) + sum(b["size"] + b.get("alignment", 1) * pool.get("alignment", 1) for b in buffers)
        options = {name: [at for at in range(top) if self.may_sit(name, index, at)] for name in names}
        least = None
        while (plan := self._any_plan(options)) is not None:
            least = max(at + self.buffers[name]["size"] for name, at in plan.items())
            options = {
                n: [at for at in ats if at + self.buffers[n]["size"] < least] for n, ats in options.items()
            }
        return least and self.rounded(index, least)

    def _any_plan(self, options):
        if not options:
            return {}
        name = min(options, key=lambda name: len(options[name]))
        for offset in options[name]:
            rest = {
                other: [at for at in offsets if not self.clash(name, other, at - offset)]
                for other, offsets in options.items()
                if other != name
            }
            if (plan := self._any_plan(rest)) is not None:
                return {name: offset, **plan}
        return None
