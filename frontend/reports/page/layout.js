// Answers questions about one plan, from the data that page_data.py wrote.

class Layout {
  constructor(data) {
    Object.assign(this, data);
    this.rows = Array.from(this.buffers.name.keys());
    this.hasStepNames = Object.keys(this.stepNames).length > 0;
  }

  /** Returns the step at a position on the map, as a string, or nothing beyond the ends. */
  stepAt(x) {
    return this.steps ? this.steps[x] : String(x);
  }

  describeStep(x) {
    const step = this.stepAt(x), name = this.stepNames[step];
    return name ? `${shortened(name, 48)} (step\u00a0${exact(step)})` : `step ${exact(step)}`;
  }

  fill(row) {
    return this.groups.fill[this.buffers.group[row]];
  }

  /** Returns the group that the problem states, or else the one that gives the buffer its colour. */
  group(row) {
    if (this.buffers.statedGroup) return this.groups.stated[this.buffers.statedGroup[row]] ?? "";
    return this.groups.needsLegend ? this.groups.name[this.buffers.group[row]] : "";
  }

  producer(row) {
    return this.stepNames[this.buffers.start[row]] ?? "";
  }

  lifetime(row) {
    const start = this.buffers.start[row], stop = this.buffers.stop[row];
    if (start === null && stop === null) return this.timeline ? "throughout" : "";
    return `[${start === null ? "…" : exact(start)}, ${stop === null ? "…" : exact(stop)})`;
  }

  /** Lists a buffer's properties as labels and values. */
  describe(row) {
    const { name, size, offset, pool } = this.buffers, base = BigInt(this.pools[pool[row]].base);
    return [
      ["name", name[row]],
      ["size", fullBytes(size[row])],
      ["offset", exact(offset[row])],
      ["address", base ? `0x${(base + BigInt(offset[row])).toString(16)}` : ""],
      ["lifetime", this.lifetime(row)],
      ["producer", this.producer(row)],
      ["group", this.group(row)],
    ].filter(([, value]) => value);
  }

  /** Maps each buffer that is live in the pool at position `x` to the bytes that it holds then. */
  heldAt(pool, x) {
    const { row, left, right, bottom, top } = pool.boxes, held = new Map();
    for (let box = 0; box < row.length; box++) {
      if (!pool.curve || (left[box] <= x && x < right[box])) {
        held.set(row[box], (held.get(row[box]) ?? 0) + top[box] - bottom[box]);
      }
    }
    return held;
  }

  /** Adds up the result of `heldAt` by group, with the largest first. A few buffers without groups stay apart. */
  byGroup(held, few) {
    const totals = new Map(), staysApart = !this.buffers.statedGroup && held.size <= few;
    for (const [row, bytes] of held) {
      const name = staysApart ? this.buffers.name[row] : this.groups.name[this.buffers.group[row]];
      if (!totals.has(name)) totals.set(name, { name, fill: this.fill(row), bytes: 0, rows: new Set() });
      totals.get(name).bytes += bytes;
      totals.get(name).rows.add(row);
    }
    return [...totals.values()].sort((a, b) => b.bytes - a.bytes);
  }

  /** Returns the rows whose name, group or producer holds `text`, in any letter case. */
  search(text) {
    this.searchable ??= this.rows.map((row) =>
      `${this.buffers.name[row]}\n${this.group(row)}\n${this.producer(row)}`.toLowerCase());
    const wanted = text.toLowerCase();
    return this.rows.filter((row) => this.searchable[row].includes(wanted));
  }
}

/** Returns the position at which a pool is fullest. */
function peakOf({ curve }) {
  return curve ? curve.x[curve.bytes.indexOf(curve.bytes.reduce((a, b) => Math.max(a, b)))] : 0;
}

function inUseAt({ curve }, x) {
  return curve.bytes[curve.x.findLastIndex((start) => start <= x)];
}

/** Returns the load between two positions, with only its highest level in each of `bins` parts. */
function curveBetween({ curve }, from, to, bins) {
  const x = [], y = [], width = (to - from) / bins;
  let lastBin = -1;
  for (let i = Math.max(curve.x.findLastIndex((start) => start <= from), 0); i < curve.x.length; i++) {
    const bin = Math.max(Math.floor((curve.x[i] - from) / width), 0);
    const lasts = curve.x[i + 1] - curve.x[i] > width;
    if (bin === lastBin && !lasts) y[y.length - 1] = Math.max(y.at(-1), curve.bytes[i]);
    else x.push(curve.x[i]), y.push(curve.bytes[i]);
    lastBin = lasts ? -1 : bin;
    if (curve.x[i] > to) break;
  }
  return { x, y };
}
