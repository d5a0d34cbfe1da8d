// Reads and writes JSON without rounding 64-bit integers, which become `BigInt`s.

const LONG_INTEGER = /(?<![.\d])\d{16,}(?![.\de])/;

export const isObject = (value) => typeof value === "object" && value && !Array.isArray(value);

export function parseJson(text) {
  return JSON.parse(text, LONG_INTEGER.test(text) ? keepExact : undefined); // A reviver is slow.
}

function keepExact(_, value, context) {
  const isRounded = !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isRounded ? BigInt(context.source) : value;
}

/** What is short, or only numbers, stays on one line. `words` respells true, false and null. */
export function writeJson(value, { words = {}, indent = "" } = {}) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value !== "object" || value === null) return words[value] ?? String(value);
  const inner = { words, indent: `${indent}  ` };
  const isList = Array.isArray(value);
  const [open, close] = isList ? "[]" : "{}";
  const items = isList
    ? value.map((item) => writeJson(item, inner))
    : Object.keys(value).map((key) => `${JSON.stringify(key)}: ${writeJson(value[key], inner)}`);
  const line = items.join(", ");
  if (line.length < 72 || (isList && typeof value[0] === "number")) return open + line + close;
  return `${open}\n${items.map((item) => inner.indent + item).join(",\n")}\n${indent}${close}`;
}
