// Formats numbers and names, and builds elements. Users' text only ever becomes text nodes.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const WITH_COMMAS = new Intl.NumberFormat("en-US");

/** Writes a whole number with separators. One past 2^53 arrives as a string, and stays exact. */
function exact(number) {
  return WITH_COMMAS.format(BigInt(number));
}

function shortBytes(count, digits = 4) {
  const power = Math.max(0, Math.min(Math.floor(Math.log2(count) / 10), UNITS.length - 1));
  return `${Number((count / 1024 ** power).toPrecision(digits))} ${UNITS[power]}`;
}

function fullBytes(count) {
  return `${exact(count)} bytes` + (count < 1024 ? "" : ` (${shortBytes(count)})`);
}

function counted(count, noun) {
  return `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Drops the middle of a long name, since tensors' names differ at their ends. */
function shortened(name, length) {
  if (name.length > length) name = name.replace(/(.);.*/, "$1;…");
  const half = Math.floor(length / 2);
  return name.length <= length ? name : `${name.slice(0, half - 1)}…${name.slice(-half)}`;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(fill) {
  return element("i", { className: "swatch", style: `background: ${fill}` });
}

function byId(id) {
  return document.getElementById(id);
}
