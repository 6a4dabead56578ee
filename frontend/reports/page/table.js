// Lists buffers in a table that sorts by any column. It holds a page of rows at a time, so it stays quick.

const PAGE_ROWS = 200;
const TEXT_ORDER = new Intl.Collator("en", { numeric: true });

function columnsOf(layout) {
  const { name, size, offset, start, stop, pool, statedGroup } = layout.buffers;
  const text = (title, value) => ({
    title, value, shown: (row) => shortened(value(row), 60),
    compare: (a, b) => TEXT_ORDER.compare(value(a), value(b)),
  });
  const number = (title, values, open = 0) => ({
    title, isNumber: true, shown: (row) => (values[row] === null ? "–" : exact(values[row])),
    compare: (a, b) => (values[a] ?? open) - (values[b] ?? open),
  });
  return [
    text("Name", (row) => name[row]),
    number("Size", size),
    number("Offset", offset),
    layout.timeline && number("Start", start, -Number.MAX_VALUE),
    layout.timeline && number("Stop", stop, Number.MAX_VALUE),
    layout.pools.length > 1 && text("Pool", (row) => layout.pools[pool[row]].name),
    layout.hasStepNames && text("Producer", (row) => layout.producer(row)),
    (statedGroup || layout.groups.needsLegend) && text("Group", (row) => layout.group(row)),
  ].filter(Boolean);
}

class BufferTable {
  /** `onPick` gets the layout and the row of a buffer that is clicked. */
  constructor(onPick) {
    Object.assign(this, { onPick, sortedBy: "Size", descending: true });
    byId("more").onclick = () => this.addPage();
  }

  show(layout, rows) {
    Object.assign(this, { layout, columns: columnsOf(layout) });
    const { compare } = this.columns.find(({ title }) => title === this.sortedBy) ?? this.columns[0];
    this.rows = rows.toSorted(this.descending ? (a, b) => compare(b, a) : compare);
    byId("count").textContent = rows.length === layout.rows.length
      ? exact(rows.length) : `${exact(rows.length)} of ${exact(layout.rows.length)}`;
    document.querySelector("#buffers thead").replaceChildren(
      element("tr", {}, ...this.columns.map((column) => this.heading(column))));
    document.querySelector("#buffers tbody").replaceChildren();
    this.addPage();
  }

  heading({ title, isNumber }) {
    const isSorted = title === this.sortedBy;
    const onclick = () => {
      this.descending = isSorted ? !this.descending : title === "Size";
      this.sortedBy = title;
      this.show(this.layout, this.rows);
    };
    const ariaSort = !isSorted ? "none" : this.descending ? "descending" : "ascending";
    return element("th", { className: isNumber ? "number" : "", ariaSort }, element("button", { onclick }, title));
  }

  addPage() {
    const body = document.querySelector("#buffers tbody"), { layout } = this;
    for (const row of this.rows.slice(body.rows.length, body.rows.length + PAGE_ROWS)) {
      const cells = this.columns.map(({ isNumber, shown, value }) =>
        element("td", isNumber ? { className: "number" } : { title: value(row) }, shown(row)));
      cells[0].prepend(swatch(layout.fill(row)));
      body.append(element("tr", { onclick: () => this.onPick(layout, row) }, ...cells));
    }
    byId("more").hidden = body.rows.length === this.rows.length;
  }
}
