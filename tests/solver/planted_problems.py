"""Seeded problems built around a known valid plan, with numbers far past the reach of brute force."""

import math
from itertools import combinations

import memplan as mp
from tests.solver.random_problems import build

STEPS = 16


def planted(random):
    """Returns a problem with one to four nearly full pools and any rules, and a valid plan for it."""
    bits = random.choice([6, 20, 26, 30, 34, 37, 40])
    chance = random.choice([0, 0, 0.1, 0.25])
    spec = {key: [] for key in ("buffers", "pools", "views", "conflicts", "in_place", "overlaps")}
    places = {}
    count = random.choice([1, 2, 2, 3, 3, 4])
    for index in range(count):
        _fill_pool(random, spec, places, index, random.randint(2 ** (bits - 3), 2**bits), chance)
    for buffer in spec["buffers"]:
        _decorate(random, spec, buffer, places[buffer["name"]], chance)
    _add_conflicts(random, spec, places, chance)
    if random.random() < 0.5:
        for buffer in spec["buffers"]:
            buffer["weight"] = random.randint(0, 2000)
    random.shuffle(spec["buffers"])
    problem = build(spec)
    pools, offsets = zip(*(places[name] for name in problem.names), strict=True)
    return problem, mp.Plan.from_offsets(problem, offsets, pools)


def _fill_pool(random, spec, places, index, height, chance):
    """Cuts the pool's time and bytes into rectangles, and makes buffers of nearly all of them."""
    pool = {"name": f"p{index}", "base": random.choice([0, 0, 1, 4]), "reserved": []}
    grain = random.choice([1, 1, 1, 64]) if height > 4096 else 1
    if grain > 1 and random.random() < 0.5:
        pool |= {"alignment": grain, "base": 0}
    height -= height % grain
    if random.random() < 0.9:
        pool["capacity"] = height + random.choice([0, 0, 1, height // 100])
    if random.random() < 0.3:
        pool["cost"] = random.randint(0, 2)
    if random.random() < chance:
        pool["targets"] = ["cpu", "npu"][: random.randint(1, 2)]
    spec["pools"].append(pool)

    def add(start, stop, lo, hi, **more):
        name = f"b{len(places)}"
        spec["buffers"].append({"name": name, "size": hi - lo, "start": start, "stop": stop, **more})
        places[name] = index, lo
        return name

    if index and random.random() < chance / 2:
        pool["read_only"] = True
        add(0, STEPS, 0, height, read_only=True, pools=[pool["name"]])
        return
    for start, stop, lo, hi in _pieces(random, height // grain, random.choice([2, 4, 6, 9, 14])):
        lo, hi, roll = lo * grain, hi * grain, random.random()
        step, lead = random.randrange(start, stop), random.randrange((hi - lo) // grain) * grain
        if stop - start == STEPS and roll < chance:
            pool["reserved"].append([lo, hi])
        elif stop - start == STEPS and roll < 2 * chance:
            add(start, stop, lo, hi, read_only=True, pools=[pool["name"]])
        elif roll < chance / 2:
            pair = {"input": add(start, step + 1, lo, hi), "output": add(step, stop, lo, hi)}
            spec["in_place"].append(pair)
        elif roll < chance:
            pair = {"input": add(start, step + 1, lo + lead, hi), "output": add(step, stop, lo, hi)}
            spec["overlaps"].append(pair | {"lead": lead})
        elif roll < 1.5 * chance and stop - start > 2:
            gap = {"start": start + 1, "stop": stop - 1} | ({"keep": [0, lead]} if lead else {})
            add(start, stop, lo, hi, gaps=[gap])
            add(start + 1, stop - 1, lo + lead, hi)
        elif roll < 2 * chance and lead:
            parent = add(start, step + 1, lo, hi)
            view = {"name": f"v{parent}", "of": parent, "offset": 0, "size": lead}
            spec["views"].append(view | {"start": step, "stop": stop})
            if step + 1 < stop:
                add(step + 1, stop, lo + lead, hi)
        elif roll < 0.93 or not places:
            add(start, stop, lo, hi)


def _pieces(random, height, count):
    pieces = [(0, STEPS, 0, height)]
    for _ in range(count):
        start, stop, lo, hi = pieces.pop(random.randrange(len(pieces)))
        if random.random() < 0.5 and stop - start > 1:
            step = random.randrange(start + 1, stop)
            pieces += [(start, step, lo, hi), (step, stop, lo, hi)]
        elif hi - lo > 1:
            # Now and then a piece of one unit lies beside one of a trillion.
            level = lo + 1 if random.random() < 0.1 else random.randrange(lo + 1, hi)
            pieces += [(start, stop, lo, level), (start, stop, level, hi)]
        else:
            pieces.append((start, stop, lo, hi))
    return pieces


def _decorate(random, spec, buffer, place, chance):
    """Adds rules about one buffer that its planted place obeys."""
    pool, offset = spec["pools"][place[0]], place[1]
    if random.random() < 0.1 and "pools" not in buffer:
        buffer["pools"] = sorted({pool["name"], random.choice(spec["pools"])["name"]})
    if random.random() < chance:
        buffer["alignment"] = math.gcd(pool["base"] + offset, 3 * 2**12)
    if random.random() < chance / 2:
        buffer |= {"offset": offset, "pools": [pool["name"]]}
    if random.random() < chance and "pools" not in buffer:
        buffer["targets"] = pool.get("targets", ["dsp"])[:1]
    if random.random() < chance:
        buffer["hint"] = random.randint(0, 2 * offset)


def _add_conflicts(random, spec, places, chance):
    """Adds conflicts between buffers that share no byte. Without a timeline, every such pair may get one."""
    has_timeline = spec["timeline"] = random.random() >= chance / 4
    for a, b in combinations(spec["buffers"], 2):
        (pool_a, lo_a), (pool_b, lo_b) = places[a["name"]], places[b["name"]]
        is_apart = pool_a != pool_b or lo_a + a["size"] <= lo_b or lo_b + b["size"] <= lo_a
        if is_apart and random.random() < (chance / 5 if has_timeline else 0.5):
            spec["conflicts"].append([a["name"], b["name"]])
