// Builds the page, and keeps the search, the maps and the table in step.

const report = JSON.parse(byId("data").textContent);
const layouts = report.layouts.map((data) => new Layout(data)), answer = layouts.at(-1);
const maps = [];
const table = new BufferTable((layout, row) => {
  const map = maps.find((map) => map.layout === layout && map.pool === layout.pools[layout.buffers.pool[row]]);
  map?.highlight(new Set([row]));
  map?.zoomTo(row);
});

/** This is what was last clicked, if anything: `{ layout, label, rows, highlights }`. */
let selection = null;

function select(chosen) {
  selection = chosen;
  byId("filter").hidden = !chosen;
  byId("filter").textContent = chosen ? `${chosen.label} ✕` : "";
  applyFilters();
}

function applyFilters() {
  const text = byId("search").value.trim(), listed = selection?.layout ?? answer;
  for (const layout of layouts) {
    const found = text ? layout.search(text) : layout.rows, isSelected = selection?.layout === layout;
    const rows = isSelected ? found.filter((row) => selection.rows.has(row)) : found;
    const highlights = isSelected && selection.highlights;
    const standingOut = highlights || text ? new Set(highlights ? rows : found) : null;
    for (const map of maps) if (map.layout === layout) map.highlight(standingOut);
    if (layout === listed) {
      byId("matches").textContent = text ? `${counted(found.length, "buffer")} found` : "";
      table.show(layout, rows);
    }
  }
}

/** Selects a set of rows, or clears the selection if they are selected already. */
function toggle(layout, rows, label) {
  select(selection?.label === label ? null : { layout, label, rows, highlights: true });
}

function showHeader() {
  for (const { label, value, detail, tone } of report.tiles) {
    byId("tiles").append(element("div", { className: tone }, element("dt", {}, label),
      element("dd", { className: "value" }, value), element("dd", { className: "detail" }, detail)));
  }
  Object.assign(byId("notice"), { textContent: report.notice, hidden: !report.notice });
  for (const [label, text] of report.facts) byId("facts").append(element("dt", {}, label), element("dd", {}, text));
  byId("summary").hidden = !report.facts.length;
  byId("tools").hidden = byId("buffers").hidden = !answer;
}

/** Lists by group what a map's pool holds at position `x`, and returns those buffers as a selection. */
function showLive(panel, map, x) {
  const { layout, pool } = map, held = layout.heldAt(pool, x), groups = layout.byGroup(held, report.groupsShown);
  const total = groups.reduce((sum, { bytes }) => sum + bytes, 0), peak = peakOf(pool);
  const when = pool.curve ? layout.describeStep(x) : "", label = when ? `live at ${when}` : `in ${pool.name}`;
  const line = (name, bytes, fill) => [
    element("span", { className: "name", title: name }, shortened(name, 30)),
    element("span", { title: fullBytes(bytes) }, shortBytes(bytes)),
    element("span", { className: "muted" }, `${(100 * bytes / total).toFixed(1)}%`),
    element("i", { className: "bar", style: `width: ${100 * bytes / total}%; background: ${fill}` }),
  ];
  const lines = groups.slice(0, report.groupsShown).map(({ name, fill, bytes, rows }) => {
    const onclick = () => toggle(layout, rows, `${shortened(name, 40)}, ${label}`);
    return element("button", { onclick }, ...line(name, bytes, fill));
  });
  const rest = groups.slice(report.groupsShown), restBytes = rest.reduce((sum, { bytes }) => sum + bytes, 0);
  if (rest.length) lines.push(element("div", {}, ...line(`${exact(rest.length)} more`, restBytes, report.otherFill)));
  const heading = !when ? (layout.timeline ? "Live throughout" : "No timeline: conflicts alone decide")
    : x === peak ? `The peak: ${when}` : `At ${when}`;
  const backToPeak = () => (showLive(panel, map, peak), select(null));
  const inUse = when ? inUseAt(pool, x) : total;
  const sharing = total > inUse ? `. A hand-over shares ${exact(total - inUse)} of their bytes.` : "";
  panel.replaceChildren(
    element("h3", {}, layout.caption ? `${layout.caption}. ${heading}` : heading),
    element("p", { className: "muted" }, `${fullBytes(inUse)} in ${counted(held.size, "buffer")}${sharing}`),
    element("ol", {}, ...lines.map((line) => element("li", {}, line))),
    element("button", { className: "chip", hidden: x === peak, onclick: backToPeak }, "Back to the peak"),
  );
  map.markStep(x);
  return { layout, label, rows: new Set(held.keys()), highlights: false };
}

function groupKeys({ layout, pool }) {
  const { name, fill, needsLegend } = layout.groups;
  if (!needsLegend) return [];
  const present = [...new Set(pool.boxes.row.map((row) => layout.buffers.group[row]))].sort((a, b) => a - b);
  const named = present.filter((group) => fill[group] !== report.otherFill), others = present.length - named.length;
  const keys = named.map((group) => {
    const members = () => new Set(layout.rows.filter((row) => layout.buffers.group[row] === group));
    const onclick = () => toggle(layout, members(), shortened(name[group], 60));
    return element("button", { onclick, title: name[group] }, swatch(fill[group]), shortened(name[group], 40));
  });
  return others ? [...keys, element("span", {}, swatch(report.otherFill), `${exact(others)} more`)] : keys;
}

/** Shows a pool: what fills it, and its map in each layout. */
async function showPool(index) {
  const pool = answer.pools[index], isEmpty = !pool.boxes.row.length;
  byId("pools").append(element("h2", {}, `${pool.name} `, element("span", {}, isEmpty ? "empty" : fullBytes(pool.size))));
  if (isEmpty) return;
  const panel = element("div", { className: "live" });
  const cells = layouts.map(({ caption, remark }) =>
    element("div", {}, element("h3", { hidden: !caption }, `${caption} `, element("span", { className: "muted" }, remark))));
  byId("pools").append(element("section", { className: "pool" }, panel, element("div", { className: "maps" }, ...cells)));
  const top = 1.04 * Math.max(...layouts.map((layout) => layout.pools[index].top));
  const height = !pool.curve && answer.timeline ? 200 : answer.pools.filter((each) => each.curve).length > 1 ? 340 : 440;
  for (const [position, layout] of layouts.entries()) {
    const map = new PoolMap(layout, layout.pools[index], top, height, (x) => select(showLive(panel, map, x)));
    if (position) {
      map.follow(maps.at(-1));
      maps.at(-1).follow(map);
    }
    maps.push(map);
    if (layout === answer) showLive(panel, map, peakOf(pool));
    await map.show(cells[position]);
    cells[position].append(element("div", { className: "key" }, ...groupKeys(map)));
  }
}

async function start() {
  Bokeh.logger.set_level("warn");
  showHeader();
  if (answer) {
    table.show(answer, answer.rows);
    const isStill = (index) => !answer.pools[index].curve; // Pools of constants have least to tell, so they come last.
    for (const index of [...answer.pools.keys()].sort((a, b) => isStill(a) - isStill(b))) await showPool(index);
    let pending;
    byId("search").oninput = () => {
      clearTimeout(pending);
      pending = setTimeout(applyFilters, 120);
    };
    byId("filter").onclick = () => select(null);
    if (byId("search").value) applyFilters();
  }
  document.body.dataset.ready = "true";
}

start();
