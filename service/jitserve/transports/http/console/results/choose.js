// Picks a view by a result's form, so a user's function that answers as a task does gets its view.

import { bitmapOf, fromBase64 } from "../lib/binary.js";
import { h } from "../lib/dom.js";
import { bytes, shortened } from "../lib/format.js";
import { isObject, writeJson } from "../lib/json.js";
import { code, copyButton, saveButton } from "../lib/widgets.js";
import { findingsView, isFinding, textView } from "./findings.js";
import { Picture, beside } from "./picture.js";
import { isRanked, rankingView } from "./ranking.js";
import { isSegmentation, segmentationView } from "./segmentation.js";
import { isTable, tableView } from "./table.js";
import { shapeOf, tensorView } from "./tensor.js";

const LONGEST_SHOWN = 100_000;

export async function viewOf(outputs, { described, entries }, page) {
  if (!described.python) {
    return h(
      "div.stack",
      described.outputs.map((each) => tensorView(each, outputs[each.name])),
    );
  }
  const { result } = outputs;
  const { kind, dtype, is_list: isList } = described.python.result;
  const texts = entries.find((entry) => entry.isText && entry.isList)?.value;
  const every = (test) =>
    Array.isArray(result) && result.every((item) => isObject(item) && test(item));

  if (kind === "bytes" && !isList) return bytesView(fromBase64(result));
  if (kind === "array" || (result?.length && shapeOf(result))) {
    return tensorView({ name: "result", dtype: kind === "json" ? null : dtype }, result);
  }
  if (texts && every(isRanked)) return rankingView(result, texts);
  if (every(isFinding) && (page || result.length)) return findingsView(result, page);
  if (page && isObject(result)) {
    if (isSegmentation(result)) return segmentationView(result, page);
    if (isTable(result)) return tableView(result, page);
    if (isFinding(result)) return findingsView([result], page);
  }
  return beside(
    page && new Picture(page),
    typeof result === "string" ? textView(result) : jsonView(result),
  );
}

export function jsonView(value) {
  const text = writeJson(value);
  const copy = h(
    "div.row.end",
    copyButton("Copy JSON", () => text),
  );
  return h("div.stack.tight", code(shortened(text, LONGEST_SHOWN)), copy);
}

async function bytesView(content) {
  const bitmap = await bitmapOf(content);
  const picture = bitmap && new Picture({ bitmap, width: bitmap.width, height: bitmap.height });
  const save = saveButton(`Save ${bytes(content.length)}`, new File([content], "result"));
  return h("div.stack.tight", picture?.element, h("div.row", save));
}
