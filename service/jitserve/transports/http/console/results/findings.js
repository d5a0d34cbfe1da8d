// Classes, objects and lines of text: a list, beside the page with their boxes.

import { h } from "../lib/dom.js";
import { count, percent, rounded } from "../lib/format.js";
import { copyButton, empty, meter } from "../lib/widgets.js";
import { Picture, beside, colourOf, cornersOf } from "./picture.js";

const isText = (item) => typeof item.text === "string";
const outlineOf = (item) => cornersOf(item.corners ?? item.box);

export function isFinding(item) {
  return outlineOf(item) || (Number.isFinite(item.score) && (isText(item) || "label" in item));
}

export async function findingsView(all, page) {
  const items = all.filter((item) => !page || (item.page ?? page.number) === page.number);
  const picture = page && new Picture(page);
  const labels = [...new Set(items.map((item) => item.label))];
  const isProse = items.length > 0 && items.every(isText);
  const rows = [];
  for (const [position, item] of items.entries()) {
    const id = Number.isInteger(item.id) ? item.id : labels.indexOf(item.label);
    const name = String(item.label ?? item.text ?? `Box ${position + 1}`);
    const corners = picture && outlineOf(item);
    rows.push(
      isProse ? lineRow(item) : scoreRow(name, item.score, corners ? colourOf(id) : undefined),
    );
    if (!corners) continue;
    picture.outline(corners, id, { caption: "label" in item && name, partner: rows.at(-1) });
    if (typeof item.mask === "string")
      await picture.tint(item.mask, (value) => (value ? id : null), item.box);
  }
  if (!items.length) return beside(picture, empty("Nothing was found."));
  const copy = isProse && copyButton("Copy text", () => items.map((item) => item.text).join("\n"));
  const heading = h(
    "div.row.spread",
    h("h3", count(items.length, isProse ? "line" : "result")),
    copy,
  );
  return beside(picture, heading, rowList(rows));
}

export const rowList = (rows) => h("ol.rows", { tabindex: 0 }, rows);

export function scoreRow(name, score, colour) {
  const isShare = Number.isFinite(score) && score >= 0 && score <= 1;
  const figure = isShare ? percent(score) : Number.isFinite(score) && rounded(score);
  return h(
    "li",
    h("span.name", { dir: "auto" }, name),
    h("span.score", figure),
    isShare && meter(score, colour),
  );
}

function lineRow({ text, score }) {
  const figure = Number.isFinite(score) && percent(score);
  return h("li", h("span.name", { dir: "auto" }, text), h("span.score", figure));
}

export function textView(text) {
  const copy = h(
    "div.row.end",
    copyButton("Copy text", () => text),
  );
  return h("div.stack.tight", h("p.prose", { dir: "auto" }, text), copy);
}
