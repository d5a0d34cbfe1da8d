// A mask of classes over the page, with each class's share of it.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { notice } from "../lib/widgets.js";
import { rowList, scoreRow } from "./findings.js";
import { Picture, beside, colourOf } from "./picture.js";

export const isSegmentation = ({ mask, classes }) =>
  typeof mask === "string" && Array.isArray(classes);

export async function segmentationView({ mask, classes, width, height }, page) {
  const picture = new Picture(page);
  const isDrawn = await picture.tint(mask, (id) => id);
  return beside(
    picture,
    h("h3", `${count(classes.length, "region")}, by share of the picture`),
    rowList(
      classes.map(({ id, label, pixels }) =>
        scoreRow(label, pixels / (width * height), colourOf(id)),
      ),
    ),
    !isDrawn &&
      notice("warn", "The mask is not drawn: a browser reads at most 256 classes from it."),
  );
}
