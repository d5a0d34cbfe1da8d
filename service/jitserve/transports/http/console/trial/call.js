// A call is `{target, described, entries}`. This puts it on the wire.

import { ApiError, functionPath, send } from "../lib/api.js";
import { parseJson, writeJson } from "../lib/json.js";

export const pathOf = ({ target, described }) => functionPath(target, described.name);
export const hasFiles = ({ entries }) => entries.some((entry) => entry.files);

/** A function that yields the parts of one list, as OCR does its pages, is shown as that list. */
export function isStream({ described: { python } }) {
  return Boolean(python?.yields) && python.yields.hint !== python.result.hint;
}

export function jsonBody({ entries }) {
  const members = entries.map(({ name, json }) => `${JSON.stringify(name)}: ${json}`);
  return `{"inputs": {${members.join(", ")}}}`;
}

/** Pairs of a name and a `File` or a string. A list repeats its name. */
export function formParts({ entries }) {
  return entries.flatMap(({ name, files, value, json, isList, isText }) => {
    if (files) return files.map((file) => [name, file]);
    if (isText) return [value].flat().map((text) => [name, text]);
    return isList && Array.isArray(value)
      ? value.map((item) => [name, writeJson(item)])
      : [[name, json]];
  });
}

/** Yields the text of the reply, or of each event of a stream. */
export async function* repliesTo(call, signal) {
  const headers = { Accept: isStream(call) ? "text/event-stream" : "application/json" };
  let body = new FormData();
  if (hasFiles(call)) {
    // As a blob, a text keeps its line ends.
    for (const [name, part] of formParts(call)) body.append(name, new Blob([part]));
  } else {
    body = jsonBody(call);
    headers["Content-Type"] = "application/json";
  }
  const response = await send(pathOf(call), { method: "POST", headers, body, signal });
  if (isStream(call)) yield* eventsOf(response);
  else yield await response.text();
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece; !(piece = await reader.read().catch(() => ({ done: true }))).done;) {
    const events = (unread + piece.value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      const [type, data] = [/^event: (.*)/m, /^data: (.*)/m].map((field) => field.exec(event)?.[1]);
      if (type === "end") return;
      if (type === "error") throw new ApiError(parseJson(data).status, parseJson(data).error);
      if (data) yield data;
    }
  }
  throw new ApiError(0, "the stream was cut off.");
}
