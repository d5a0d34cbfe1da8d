// A table's cells over the page, and its structure rebuilt as a grid of their numbers.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { copyButton, notice } from "../lib/widgets.js";
import { Picture, beside, cornersOf } from "./picture.js";

export const isTable = ({ html, cells }) => typeof html === "string" && Array.isArray(cells);

export function tableView({ html, cells, complete }, page) {
  const picture = new Picture(page);
  const grid = gridOf(html);
  const boxes = grid.querySelectorAll("td");
  cells.forEach((cell, i) => {
    const corners = cornersOf(cell.box);
    if (corners) picture.outline(corners, 0, { partner: boxes[i] });
  });
  const size = `${count(grid.rows.length, "row")}, ${count(boxes.length, "cell")}`;
  return beside(
    picture,
    h(
      "div.row.spread",
      h("h3", size),
      copyButton("Copy HTML", () => html),
    ),
    h("div.scroll", { tabindex: 0 }, grid),
    complete === false && notice("warn", "The table is longer than the model can describe."),
  );
}

/** The HTML is a model's, so only its rows, cells and spans are taken from it. */
function gridOf(html) {
  let number = 0;
  const cell = (tag) => {
    const span = (name) => new RegExp(`${name}="?(\\d+)`).exec(tag)?.[1];
    return h("td", { colspan: span("colspan"), rowspan: span("rowspan") }, ++number);
  };
  const rows = html.split(/<tr\b/).slice(1);
  return h(
    "table.grid",
    h(
      "tbody",
      rows.map((row) => h("tr", row.match(/<t[dh]\b[^>]*>/g)?.map(cell))),
    ),
  );
}
