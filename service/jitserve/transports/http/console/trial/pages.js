// Turns an upload into a picture to draw on. The server does it for tasks: no browser reads PDFs
// or TIFFs into a canvas.

import { functionPath, sendForJson } from "../lib/api.js";
import { bitmapOf, fromBase64 } from "../lib/binary.js";

export const PREVIEW = "preview";

const known = new WeakMap(); // Each file's latest page, so that running again does not fetch it.

export const hasPreview = ({ task, functions }) =>
  Boolean(task) && functions[PREVIEW]?.python?.result.hint === "Preview";

/** `{bitmap, width, height, number, count}`, or null if it is no picture. Without a `target` to
 * ask, the browser decodes it. */
export async function pageOf(file, number, target, signal) {
  if (!file) return null;
  if (known.get(file)?.number === number) return known.get(file);
  // If the server cannot read it, the call itself will say why.
  const page = await (target
    ? fromServer(file, number, target, signal).catch(() => null)
    : fromBrowser(file));
  known.set(file, page);
  return page;
}

async function fromServer(file, number, target, signal) {
  const body = new FormData();
  body.append("image", file);
  body.append("page", number);
  const reply = await sendForJson(functionPath(target, PREVIEW), { method: "POST", body, signal });
  const { image, width, height, page_count: count } = reply.outputs.result;
  return { bitmap: await bitmapOf(fromBase64(image)), width, height, number, count };
}

async function fromBrowser(file) {
  const bitmap = await bitmapOf(file);
  return bitmap && { bitmap, width: bitmap.width, height: bitmap.height, number: 0, count: 1 };
}
