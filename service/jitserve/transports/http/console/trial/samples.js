// What a form starts with: the server's example, with something better for pictures and prose.

import { fromBase64 } from "../lib/binary.js";
import { h } from "../lib/dom.js";
import { parametersOf } from "./form.js";

const PICTURE_NAME = /image|img|photo|picture|scan/i;
const TEXTS = [
  "The bakery opens at seven.",
  "A cat sleeps for about fifteen hours a day.",
  "Kittens nap even more than grown cats.",
];
const BY_TASK = {
  embedding: { texts: TEXTS },
  reranking: { query: "How long do cats sleep?", texts: TEXTS },
};
const PICTURES = { text_recognition: drawLine, table_structure: drawTable };
const ROWS = [
  ["Item", "Quantity", "Price"],
  ["Green tea", "12", "48.00"],
  ["Rye bread", "5", "17.50"],
  ["Olive oil", "2", "23.80"],
];

/** A map from the name of each required parameter to its value, which is a `File` for bytes. */
export async function exampleFor(described, task, invented) {
  const example = new Map();
  for (const { name, kind } of parametersOf(described).filter((each) => each.required)) {
    if (kind === "bytes") example.set(name, await fileFor(name, task, invented[name]));
    else example.set(name, (kind === "text" && BY_TASK[task]?.[name]) || invented[name]);
  }
  return example;
}

/** It is not on the user's disk. */
export class SampleFile extends File {}

async function fileFor(name, task, invented) {
  if (!PICTURE_NAME.test(name)) {
    return new SampleFile([fromBase64([invented].flat()[0] ?? "")], "sample.bin");
  }
  const canvas = (PICTURES[task] ?? drawInvoice)();
  return new SampleFile([await new Promise((resolve) => canvas.toBlob(resolve))], "sample.png");
}

function paper(width, height) {
  const pen = h("canvas", { width, height }).getContext("2d");
  pen.fillStyle = "white";
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = pen.strokeStyle = "#1f2937";
  pen.font = "26px sans-serif";
  return pen;
}

function drawLine() {
  const pen = paper(360, 48);
  pen.fillText("Thank you for your order", 12, 33, 336);
  return pen.canvas;
}

function drawTable() {
  const pen = paper(680, 260);
  ROWS.forEach((row, y) =>
    row.forEach((text, x) => {
      pen.strokeRect(10 + 220 * x, 10 + 60 * y, 220, 60);
      pen.fillText(text, 28 + 220 * x, 49 + 60 * y);
    }),
  );
  return pen.canvas;
}

function drawInvoice() {
  const pen = paper(760, 520);
  pen.drawImage(drawTable(), 40, 160);
  pen.fillText("Delivered on 14 March", 50, 130);
  pen.fillText("Thank you for your order", 50, 470);
  pen.font = "bold 42px sans-serif";
  pen.fillText("Invoice 2041", 50, 80);
  return pen.canvas;
}
