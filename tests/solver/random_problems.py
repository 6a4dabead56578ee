"""Seeded small problems in their JSON form, for the oracle to settle."""

import msgspec

import memplan as mp
from tests.solver.oracle import Oracle

_PARTS = {
    "buffers": mp.Buffer,
    "pools": mp.Pool,
    "views": mp.View,
    "in_place": mp.InPlace,
    "overlaps": mp.Overlap,
}


def build(spec):
    fields = {key: value for key, value in spec.items() if key != "version"}
    return mp.Problem(
        **{k: msgspec.convert(v, list[_PARTS[k]]) if k in _PARTS else v for k, v in fields.items()}
    )


def placed(plan):
    return dict(
        zip(
            plan.problem.names, zip(plan.pool_index.tolist(), plan.offsets.tolist(), strict=True), strict=True
        )
    )


def tight(random, steps=6, height=5, decorate=0.15):
    """One pool with nearly the same load at every step, so that the optimum is often above it."""
    buffers, live = [], []
    for step in range(steps):
        live = [b for b in live if b["stop"] > step]
        while (room := height - sum(b["size"] for b in live)) > 0:
            stop = min(steps, step + random.choice([1, 2, 2, 3]))
            live.append(
                {
                    "name": f"b{len(buffers)}",
                    "size": min(room, random.randint(1, 3)),
                    "start": step,
                    "stop": stop,
                }
            )
            buffers.append(live[-1])
    for buffer in buffers:
        if random.random() < decorate:
            buffer["alignment"] = random.choice([2, 2, 3, 4])
        if random.random() < decorate / 3:
            buffer["offset"] = buffer.get("alignment", 1) * random.randint(0, 2)
    pool = {"name": "workspace"}
    if random.random() < 0.3:
        pool["capacity"] = height + random.randint(0, 1)
    if random.random() < decorate:
        pool["reserved"] = [[lo := random.randint(0, height), lo + random.randint(1, 2)]]
    return {"buffers": buffers, "pools": [pool]}


def mixed(random, most=5):
    """Every rule at once. Byte quantities often share a factor, and sometimes all but one do."""
    scale = random.choice([1, 1, 2])

    def amount(least, most):
        return scale * random.randint(least, most) + (random.random() < 0.05)

    def maybe(chance, **fields):
        return fields if random.random() < chance else {}

    pools = [
        {"name": f"p{index}"}
        | maybe(0.6, capacity=amount(3, 9))
        | maybe(0.15, base=amount(1, 3))
        | maybe(0.25, alignment=random.choice([2, 3, 4]))
        | maybe(0.3 if index else 0.02, read_only=True)
        | maybe(0.15, targets=random.sample(["cpu", "npu"], 1))
        | maybe(0.2, reserved=[[lo := amount(0, 4), lo + amount(1, 2)]])
        | maybe(0.3, cost=random.randint(0, 2))
        for index in range(random.choice([1, 1, 2, 2, 3]))
    ]
    names, all_aligned = [pool["name"] for pool in pools], maybe(0.15, alignment=random.choice([2, 4]))
    buffers, views = [], []
    for index in range(random.randint(1, most)):
        start, size = random.randint(0, 3), amount(1, 4) * (random.random() > 0.05)
        stop = start + random.randint(1, 3)
        buffer = (
            {"name": f"b{index}", "size": size}
            | maybe(0.93, start=start, stop=stop)
            | (all_aligned or maybe(0.2, alignment=random.choice([2, 3, 4])))
            | maybe(0.1, read_only=True)
            | maybe(0.15, pools=random.sample(names, random.randint(1, len(names))))
            | maybe(0.1, targets=random.sample(["cpu", "npu"], random.randint(1, 2)))
            | maybe(0.07, offset=amount(0, 4), pools=[random.choice(names)])
            | maybe(0.2, weight=random.randint(0, 9))
            | maybe(0.15, hint=amount(0, 6))
            | maybe(
                0.2,
                gaps=[
                    _span(random, start, stop)
                    | maybe(0.5, keep=sorted(min(size, amount(0, 4)) for _ in "ab"))
                ],
            )
        )
        buffers.append(buffer)
        parent = buffer
        while random.random() < 0.2:
            lo, hi = sorted(min(parent["size"], amount(0, 4)) for _ in "ab")
            window = {"name": f"v{len(views)}", "of": parent["name"], "offset": lo, "size": hi - lo}
            views.append(window | _span(random, 0, 6) | {"owner": buffer["name"]})
            parent = random.choice([buffer, views[-1]])
    spec = {"buffers": buffers, "pools": pools, "conflicts": [], "in_place": [], "overlaps": []}
    families = {b["name"]: [b, *(view for view in views if view["owner"] == b["name"])] for b in buffers}
    for a, family_a in families.items():
        for b, family_b in families.items():
            if a != b and random.random() < 0.1:
                spec["conflicts"].append([random.choice(family_a)["name"], random.choice(family_b)["name"]])
            if (
                a != b
                and min(w.get("start", -9) for w in family_a) == max(w.get("stop", 99) for w in family_b) - 1
            ):
                spec["in_place"] += [{"output": a, "input": b}] * (random.random() < 0.5)
                spec["overlaps"] += [{"output": a, "input": b, "lead": amount(-1, 3)}] * (
                    random.random() < 0.4
                )
    spec["views"] = [{key: value for key, value in view.items() if key != "owner"} for view in views]
    return _naming_views(random, spec | maybe(0.07, timeline=False))


def through_views(random):
    """A chain of hand-overs. At most of them only a part of each buffer is live, and a view names it."""
    spec = {"buffers": [], "pools": [{"name": "ram"}], "views": []}
    spec |= {"conflicts": [], "in_place": [], "overlaps": []}

    def add_view(parent, **lifetime):
        lo = random.randrange(parent["size"])
        window = {"of": parent["name"], "offset": lo, "size": random.randint(1, parent["size"] - lo)}
        spec["views"].append({"name": f"v{len(spec['views'])}"} | window | lifetime)
        return spec["views"][-1]

    for index in range(random.randint(2, 3)):
        start, stop = 2 * index, 2 * index + 3
        buffer = {"name": f"b{index}", "size": random.randint(2, 6), "start": start, "stop": stop}
        spec["buffers"].append(buffer)
        for end, step, inward in ("start", start, 1), ("stop", stop - 1, -1):
            if random.random() < 0.8:
                buffer[end] += inward
                parent = add_view(buffer) if random.random() < 0.3 else buffer
                view = add_view(parent, start=step, stop=step + 1)
                if random.random() < 0.2:
                    add_view(view)
        if index:
            rule = {"output": buffer["name"], "input": f"b{index - 1}"}
            spec["in_place"] += [dict(rule)] * (random.random() < 0.5)
            spec["overlaps"] += [rule | {"lead": random.randint(-3, 3)}] * (random.random() < 0.7)
    start = random.randint(0, 4)
    spec["buffers"].append({"name": "other", "size": random.randint(1, 3), "start": start, "stop": start + 2})
    if spec["views"] and random.random() < 0.3:
        spec["conflicts"].append(["other", random.choice(spec["views"])["name"]])
    if random.random() < 0.3:
        spec["buffers"][0]["offset"] = random.randint(0, 3)
    random.shuffle(spec["views"])
    return _naming_views(random, spec)


def _naming_views(random, spec):
    """Let each side of a hand-over name a view, if one covers all that its buffer holds at that step."""
    oracle = Oracle(spec)

    def family(buffer):
        return [name for name in (buffer, *oracle.views) if oracle.window(name)[0] == buffer]

    for rule in *spec["in_place"], *spec["overlaps"]:
        step = min(oracle.steps(name).start for name in family(rule["output"]))
        for side in "output", "input":
            names = family(rule[side])
            live = {byte for name in names if step in oracle.steps(name) for byte in oracle.window(name)[1]}
            if views := [name for name in names[1:] if live <= set(oracle.window(name)[1])]:
                rule[side] = random.choice(views)
    return spec


def _span(random, start, stop):
    first = random.randrange(start, stop)
    return {"start": first, "stop": random.randint(first + 1, stop)}
