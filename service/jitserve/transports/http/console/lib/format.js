// Numbers and names as people read them.

export const NOTHING = "–";

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const rounded = (value) => THREE_DIGITS.format(value);
export const rate = (value) => rounded(+value.toFixed(2));
export const whole = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${whole(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const taskName = (task) => (task === "ocr" ? "OCR" : sentence(task.replaceAll("_", " ")));
export const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** It says 0% or 100% only if that is so. */
export function percent(share) {
  if (share == null) return NOTHING;
  if (share > 0 && share < 0.001) return "<0.1%";
  return share < 1 && share > 0.999 ? ">99.9%" : `${+(100 * share).toFixed(1)}%`;
}

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  return seconds < 1 ? `${rounded(seconds * 1000)} ms` : `${rounded(seconds)} s`;
}

export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), units.length - 1);
  return `${rounded(size / 1024 ** power)} ${units[power]}`;
}

export function tensorType({ dtype, shape }) {
  return shape ? `${dtype}[${shape.map((size) => (size < 0 ? "?" : size)).join(", ")}]` : dtype;
}
