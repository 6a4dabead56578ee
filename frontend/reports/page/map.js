// Draws one pool's packing map with BokehJS.

const INK = "#222222", MUTED = "#666666", RED = "#CC3311", BLUE = "#0077BB", SINGLED_OUT = "#E8E6F7";
const LEVEL_STYLES = {
  size: { color: "#B4B4B4", dash: "solid" },
  bound: { color: BLUE, dash: "dashed" },
  capacity: { color: RED, dash: "dotted" },
  other: { color: "#AA3377", dash: "dashed" },
};
const MOVE_STYLES = {
  load: { marker: "triangle", color: BLUE, symbol: "▲" },
  store: { marker: "inverted_triangle", color: RED, symbol: "▼" },
  read: { marker: "circle", color: BLUE, symbol: "●" },
  write: { marker: "circle", color: RED, symbol: "●" },
};
const MANY_BOXES = 2000, THIN = 2.5; // Outlines would hide more boxes than this, or boxes of fewer pixels.
const LETTER_WIDTH = 6.8, LINE_HEIGHT = 14; // These are the pixels that a label needs.
const TICK_LETTERS = 22, OVERHANG = 20; // A step's name may reach this many pixels past the map.
const field = (name) => ({ field: name });
const SIDES = { left: field("left"), right: field("right"), bottom: field("bottom"), top: field("top") };

class PoolMap {
  /** The map shows the offsets up to `top`. `onStep` gets the position of a click. */
  constructor(layout, pool, top, height, onStep) {
    Object.assign(this, { layout, pool, height, keys: [] });
    const [first, stop] = pool.limits;
    const margin = pool.moves?.x.length ? (stop - first) / 80 : 0; // Moves at either end need room for their marks.
    const start = first - margin, end = stop + margin;
    this.plot = Bokeh.Plotting.figure({
      x_range: new Bokeh.Range1d({ start, end, bounds: [start, end], min_interval: 1 }),
      y_range: new Bokeh.Range1d({ start: 0, end: top, bounds: [0, top], min_interval: Math.min(top, 4) }),
      height,
      sizing_mode: "stretch_width",
      tools: "pan,box_zoom,reset",
      outline_line_color: "#E4E4E4",
      min_border_left: 60,
      lod_factor: Math.ceil(pool.boxes.row.length / 10000),
    });
    const wheel = new Bokeh.WheelZoomTool({ maintain_focus: false, speed: 1 / 400 });
    this.plot.add_tools(wheel);
    this.plot.toolbar.setv({ logo: null, active_scroll: wheel });
    this.setAxes();
    this.drawBuffers();
    this.drawLevels();
    this.drawRegions();
    if (pool.curve) this.drawTimedParts();
    this.labels = this.add("text", { x: [], y: [], text: [], angle: [], fill: [] }, {
      x: field("x"), y: field("y"), text: field("text"), angle: field("angle"),
      text_align: "center", text_baseline: "middle", text_font_size: "11px", text_color: INK,
      background_fill_color: field("fill"), level: "annotation", // Lines pass behind the name.
    });
    this.plot.on_event("tap", ({ x }) => pool.curve && first <= x && x < stop && onStep(Math.floor(x)));
  }

  async show(parent) {
    const canvas = element("div", { className: "canvas", style: `height: ${this.height}px` });
    parent.append(canvas, element("div", { className: "key" }, ...this.keys));
    this.canvas = canvas;
    this.fitToView();
    await Bokeh.Plotting.show(this.plot, canvas);
    let pending;
    const soon = () => {
      clearTimeout(pending);
      pending = setTimeout(() => this.fitToView(), 60);
    };
    this.plot.x_range.change.connect(soon);
    this.plot.y_range.change.connect(soon);
    window.addEventListener("resize", soon);
  }

  /** Keeps this map's offsets in step with another's. BokehJS cannot share a range between two documents. */
  follow(other) {
    const range = other.plot.y_range;
    range.change.connect(() => this.plot.y_range.setv({ start: range.start, end: range.end }));
  }

  add(glyph, data, style) {
    return this.plot[glyph]({ source: new Bokeh.ColumnDataSource({ data }), ...style });
  }

  addKey(sample, text) {
    this.keys.push(element("span", {}, sample, text));
  }

  addHover(renderer, describe) {
    const line = ([label, value]) => element("tr", {},
      element("td", { style: `color: ${MUTED}; padding-right: 8px; vertical-align: top` }, label),
      element("td", { style: "max-width: min(360px, 45vw); overflow-wrap: anywhere" }, shortened(value, 400)));
    const tooltips = (_, { index }) => element("table", { className: "described" }, ...describe(index).map(line));
    this.plot.add_tools(new Bokeh.HoverTool({
      renderers: [renderer], tooltips, point_policy: "follow_mouse", limit: 3, visible: false,
    }));
  }

  setAxes() {
    const { plot, layout } = this, [stepAxis] = plot.below, [byteAxis] = plot.left;
    const labelledBy = (label) => new Bokeh.CustomJSTickFormatter({ args: { label }, code: "return label(tick)" });
    byteAxis.ticker = new Bokeh.AdaptiveTicker({ base: 2, mantissas: [1], min_interval: 1, num_minor_ticks: 0 });
    byteAxis.formatter = labelledBy((offset) => {
      const { start, end } = plot.y_range; // Zoomed in, neighbouring ticks differ only in later digits.
      return offset ? shortBytes(offset, 4 + Math.max(0, Math.floor(Math.log10(end / (end - start))))) : "0";
    });
    this.stepNumbers = new Bokeh.BasicTicker({ min_interval: 1, num_minor_ticks: 0 });
    stepAxis.formatter = labelledBy((x) => {
      const step = layout.stepAt(Math.floor(x)); // A number marks where its step starts, and a name its middle.
      return step === undefined ? "" : Number.isInteger(x) ? exact(step) : shortened(layout.stepNames[step], TICK_LETTERS);
    });
    stepAxis.setv({ axis_label: layout.steps ? "step (not to scale)" : "step", visible: Boolean(this.pool.curve) });
    for (const axis of [stepAxis, byteAxis]) {
      axis.setv({
        axis_line_color: MUTED, major_tick_line_color: MUTED, major_tick_in: 0,
        axis_label_text_font_style: "normal", axis_label_text_font_size: "12px", axis_label_text_color: MUTED,
      });
    }
    for (const grid of plot.center) grid.visible = false;
  }

  drawBuffers() {
    const { boxes } = this.pool, style = { ...SIDES, fill_color: field("fill") };
    this.data = { ...boxes, fill: boxes.row.map((row) => this.layout.fill(row)) };
    this.boxes = this.add("quad", this.data, { ...style, line_color: null });
    this.matches = this.add("quad", this.take([]), { ...style, line_color: INK });
    this.addHover(this.boxes, (box) => this.layout.describe(boxes.row[box]));
  }

  drawLevels() {
    for (const { label, offset, kind } of this.pool.levels) {
      const { color, dash } = LEVEL_STYLES[kind], line = { line_color: color, line_dash: dash, line_width: 2 };
      this.plot.add_layout(new Bokeh.Span({ location: offset, dimension: "width", ...line }));
      const sample = element("i", { className: "rule", style: `border-top: 2px ${dash} ${color}` });
      this.addKey(sample, `${label} ${shortBytes(offset)}${offset > this.pool.top ? " (off the scale)" : ""}`);
      if (kind === "capacity" && offset < this.pool.top) {
        this.shade({ bottom: offset, top: this.pool.top, fill_color: RED, fill_alpha: 0.2 });
        this.addKey(swatch(`${RED}44`), "over the capacity");
      }
    }
  }

  drawRegions() {
    const hatched = "repeating-linear-gradient(135deg, #999 0 1px, #eee 1px 4px)", totals = new Map();
    for (const [label, bottom, top] of this.pool.bands) {
      this.shade({ bottom, top, fill_color: INK, fill_alpha: 0.07, hatch_pattern: "/", hatch_color: "#999999" });
      totals.set(label, (totals.get(label) ?? 0) + top - bottom);
    }
    for (const [label, bytes] of totals) this.addKey(swatch(hatched), `${label} ${shortBytes(bytes)}`);
    const spans = this.pool.curve ? this.layout.spans : [];
    const tint = { top: this.pool.top, fill_color: SINGLED_OUT, fill_alpha: 1, level: "underlay" };
    for (const [, left, right] of spans) this.shade({ left, right, ...tint });
    for (const label of new Set(spans.map(([label]) => label))) this.addKey(swatch(SINGLED_OUT), label);
  }

  shade(properties) {
    this.plot.add_layout(new Bokeh.BoxAnnotation({ line_color: null, ...properties }));
  }

  drawTimedParts() {
    const { shared, views, moves } = this.pool;
    if (shared.row.length) {
      this.add("quad", shared, { ...SIDES, color: null, hatch_pattern: "x", hatch_color: MUTED, hatch_scale: 7 });
      this.addKey(swatch("repeating-linear-gradient(45deg, #666 0 1px, #fff 1px 3px)"), "shared at a hand-over");
    }
    if (views.row.length) {
      this.add("quad", views, { ...SIDES, fill_color: null, line_color: INK, line_dash: "dashed" });
      this.addKey(element("i", { className: "swatch", style: `border: 1px dashed ${INK}` }), "view");
    }
    this.curve = this.add("step", { x: [], y: [] }, { x: field("x"), y: field("y"), mode: "after", line_color: INK });
    this.addKey(element("i", { className: "rule" }), "live bytes");
    if (moves.x.length) this.drawMoves(moves);
    const outline = { line_color: INK, line_alpha: 0.6, line_dash: "dotted", level: "guide" };
    this.marker = new Bokeh.BoxAnnotation({ fill_color: INK, fill_alpha: 0.06, visible: false, ...outline });
    this.plot.add_layout(this.marker);
  }

  drawMoves(moves) {
    const styles = moves.kind.map((kind) => MOVE_STYLES[kind]);
    const data = { ...moves, marker: styles.map((s) => s.marker), color: styles.map((s) => s.color) };
    this.moves = this.add("scatter", data, {
      x: field("x"), y: field("y"), marker: field("marker"), fill_color: field("color"), line_color: "white",
      level: "annotation",
    });
    this.addHover(this.moves, (move) =>
      [[moves.kind[move], moves.buffer[move]], ["size", fullBytes(moves.size[move])], ["step", exact(moves.step[move])]]);
    for (const kind of new Set(moves.kind)) {
      const { color, symbol } = MOVE_STYLES[kind];
      this.addKey(element("span", { style: `color: ${color}` }, `${symbol} `), kind);
    }
  }

  /** Ticks as many steps by name as have room side by side or, with too many in view, by number. */
  tickSteps(perStep) {
    const { start, end } = this.plot.x_range, { layout } = this, ticks = [];
    let free = -OVERHANG; // This is the pixel from which the next name may start.
    for (let x = Math.ceil(start - 0.5); perStep > 4 && x + 0.5 < end; x++) {
      const name = layout.stepNames[layout.stepAt(x)] ?? "", middle = (x + 0.5 - start) * perStep;
      const half = Math.min(name.length, TICK_LETTERS) * LETTER_WIDTH / 2;
      if (name && middle - half >= free && middle + half <= (end - start) * perStep + OVERHANG) {
        ticks.push(x + 0.5);
        free = middle + half + 2 * LETTER_WIDTH;
      }
    }
    this.stepNumbers.desired_num_ticks = Math.max(Math.floor(perStep * (end - start) / 120), 2);
    this.plot.below[0].ticker = ticks.length ? new Bokeh.FixedTicker({ ticks }) : this.stepNumbers;
  }

  /** Gives outlines, labels and the curve the detail that the present zoom has room for. */
  fitToView() {
    const { x_range: steps, y_range: offsets } = this.plot, { row, left, right, bottom, top } = this.pool.boxes;
    const width = this.canvas.clientWidth - 100, perStep = width / (steps.end - steps.start);
    this.tickSteps(perStep);
    const perByte = (this.height - 50) / (offsets.end - offsets.start);
    const labels = { x: [], y: [], text: [], angle: [], fill: [] };
    let inView = 0, area = 0, thinArea = 0;
    for (let box = 0; box < row.length; box++) {
      const x0 = Math.max(left[box], steps.start), x1 = Math.min(right[box], steps.end);
      const y0 = Math.max(bottom[box], offsets.start), y1 = Math.min(top[box], offsets.end);
      if (x0 >= x1 || y0 >= y1) continue;
      inView++;
      const across = (x1 - x0) * perStep, upward = (y1 - y0) * perByte;
      area += across * upward;
      if (Math.min(across, upward) < THIN) thinArea += across * upward;
      if (Math.min(across, upward) < LINE_HEIGHT) continue;
      const name = this.layout.buffers.name[row[box]];
      const upright = upward > across && name.length * LETTER_WIDTH > across - 4;
      const letters = Math.min(Math.floor(((upright ? upward : across) - 4) / LETTER_WIDTH), 48);
      if (letters < Math.min(name.length, 12)) continue;
      labels.x.push((x0 + x1) / 2);
      labels.y.push((y0 + y1) / 2);
      labels.text.push(shortened(name, letters));
      labels.fill.push(this.data.fill[box]);
      labels.angle.push(upright ? Math.PI / 2 : 0);
    }
    this.labels.data_source.data = labels;
    this.boxes.glyph.setv({
      line_color: { value: inView > MANY_BOXES || thinArea > area / 3 ? null : "white" },
      line_width: { value: inView > 200 ? 0.4 : 1 },
    });
    if (this.curve) this.curve.data_source.data = curveBetween(this.pool, steps.start, steps.end, width / 3);
    if (this.moves) {
      const seen = this.pool.moves.x.filter((x) => steps.start <= x && x <= steps.end).length;
      this.moves.glyph.setv({ size: { value: seen > 300 ? 4 : seen > 30 ? 10 : 14 }, line_alpha: { value: seen > 300 ? 0 : 1 } });
    }
  }

  take(boxes) {
    return Object.fromEntries(Object.entries(this.data).map(([key, column]) => [key, boxes.map((box) => column[box])]));
  }

  boxesOf(rows) {
    return [...this.data.row.keys()].filter((box) => rows.has(this.data.row[box]));
  }

  markStep(x) {
    this.marker?.setv({ left: x, right: x + 1, visible: true });
  }

  /** Makes this set of rows stand out, or with null, none. */
  highlight(rows) {
    const boxes = rows ? this.boxesOf(rows) : [];
    this.boxes.glyph.fill_alpha = { value: rows ? 0.2 : 1 };
    this.labels.glyph.background_fill_alpha = { value: rows ? 0 : 1 };
    this.matches.glyph.line_color = { value: boxes.length > MANY_BOXES / 10 ? null : INK };
    this.matches.data_source.data = this.take(boxes);
  }

  zoomTo(row) {
    const { left, right, bottom, top } = this.take(this.boxesOf(new Set([row])));
    const frame = (range, lows, highs) => {
      const lo = Math.min(...lows), hi = Math.max(...highs), margin = 2 * (hi - lo);
      range.setv({ start: Math.max(lo - margin, range.bounds[0]), end: Math.min(hi + margin, range.bounds[1]) });
    };
    if (!left.length) return; // A buffer of no bytes has no box.
    frame(this.plot.x_range, left, right);
    frame(this.plot.y_range, bottom, top);
    this.canvas.scrollIntoView({ block: "center" });
  }
}
