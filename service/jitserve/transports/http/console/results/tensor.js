// A tensor: its shape and range, a heat map if it is large, and its first values.

import { h } from "../lib/dom.js";
import { tensorType, whole } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { copyButton } from "../lib/widgets.js";

const [MOST_ROWS, MOST_COLUMNS] = [12, 16];
const LARGEST_MAP = 1024;
const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

/** Null unless it is numbers in lists of equal lengths. */
export function shapeOf(value) {
  if (!Array.isArray(value)) {
    return ["number", "bigint"].includes(typeof value) || NOT_FINITE.includes(value) ? [] : null;
  }
  const inner = value.length ? shapeOf(value[0]) : [];
  const isEven = inner && value.every((item) => String(shapeOf(item)) === String(inner));
  return isEven ? [value.length, ...inner] : null;
}

export function tensorView({ name, dtype }, value) {
  const shape = [];
  for (let part = value; Array.isArray(part); part = part[0]) shape.push(part.length);
  const rows = shape.length > 1 ? value.flat(shape.length - 2) : [[value].flat()];
  const range = rangeOf(rows);
  const isCut = rows.length > MOST_ROWS || rows[0]?.length > MOST_COLUMNS;
  const type = h("code.muted", tensorType({ dtype: dtype ?? "", shape }));
  const size = `${whole(rows.length)} × ${whole(rows[0]?.length ?? 0)}`;
  return h(
    "section.stack.tight",
    h(
      "div.row.spread",
      h("div.row", h("code.strong", name), type),
      copyButton("Copy", () => writeJson(value)),
    ),
    range && facts(range),
    range && isCut && heatMap(rows, range),
    h("div.scroll", { tabindex: 0 }, valueTable(rows, range)),
    isCut && h("p.muted.small", `The table is the top left corner of ${size} values.`),
  );
}

/** Of the finite numbers, if there are several. */
function rangeOf(rows) {
  let [min, max, total, size] = [Infinity, -Infinity, 0, 0];
  for (const row of rows) {
    for (const value of row) {
      if (!Number.isFinite(value)) continue;
      [min, max] = [Math.min(min, value), Math.max(max, value)];
      total += value;
      size += 1;
    }
  }
  return size > 1 ? { min, max, mean: total / size } : null;
}

const shareOf = (value, { min, max }) =>
  (Number.isFinite(value) && (value - min) / (max - min)) || 0;

function brief(value) {
  if (!Number.isFinite(value) || Number.isInteger(value)) return String(value);
  return Math.abs(value) < 1e-3 ? value.toExponential(2) : String(+value.toPrecision(4));
}

function facts(range) {
  const fact = ([term, value]) => h("div", h("dt", term), h("dd", brief(value)));
  return h("dl.facts", Object.entries(range).map(fact));
}

function valueTable(rows, range) {
  const cell = (value) =>
    h(
      "td",
      { title: String(value), style: `--share: ${range ? shareOf(value, range) : 0}` },
      brief(value),
    );
  const row = (values) => h("tr", values.slice(0, MOST_COLUMNS).map(cell));
  return h("table.grid.heat", h("tbody", rows.slice(0, MOST_ROWS).map(row)));
}

/** A pixel for each value, or for evenly spaced ones. */
function heatMap(rows, range) {
  const [width, height] = [rows[0].length, rows.length].map((size) => Math.min(size, LARGEST_MAP));
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    const row = rows[Math.floor((y * rows.length) / height)];
    for (let x = 0; x < width; x++) {
      const share = shareOf(row[Math.floor((x * row.length) / width)], range);
      image.data.set([99, 102, 241, 255 * share], 4 * (y * width + x));
    }
  }
  const style = `height: ${Math.min(24 * height, 280)}px`;
  const canvas = h("canvas.heat-map", {
    width,
    height,
    style,
    role: "img",
    "aria-label": "Heat map",
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
