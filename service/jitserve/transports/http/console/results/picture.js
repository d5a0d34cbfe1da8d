// A page with outlines, captions and masks over it. Places are in the pixels of the upload.

import { bitmapOf, fromBase64 } from "../lib/binary.js";
import { h } from "../lib/dom.js";

const LONGEST_SIDE = 2000;
const GOLDEN_ANGLE = 137.508; // Hues this far apart stay distinct for longest.
const TINT = 120;

/** Red, green and blue for a class. White text is legible on each. */
function rgbOf(id) {
  const hue = (245 + id * GOLDEN_ANGLE) % 360;
  const lightness = 0.45 + 0.14 * Math.cos(((hue - 250) * Math.PI) / 180); // Blues look darker.
  const swing = 0.75 * Math.min(lightness, 1 - lightness);
  return [0, 8, 4].map((offset) => {
    const k = (offset + hue / 30) % 12;
    return Math.round(255 * (lightness - swing * Math.max(-1, Math.min(k - 3, 9 - k, 1))));
  });
}

export const colourOf = (id) => `rgb(${rgbOf(id)})`;

/** Four corners, from those or from [x1, y1, x2, y2]. Null for anything else. */
export function cornersOf(box) {
  if (!Array.isArray(box) || !box.flat().every(Number.isFinite)) return null;
  if (box.length > 2 && box.every((corner) => corner.length === 2)) return box;
  if (box.length !== 4 || !box.every(Number.isFinite)) return null;
  const [left, top, right, bottom] = box;
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

export function beside(picture, ...content) {
  const side = h("div.stack.tight", content);
  return picture ? h("div.beside", picture.element, side) : side;
}

export class Picture {
  #width;
  #height;
  #pen;
  #outlines;

  constructor({ bitmap, width, height }) {
    [this.#width, this.#height] = [width, height];
    const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
    const size = {
      width: Math.ceil(bitmap.width * scale),
      height: Math.ceil(bitmap.height * scale),
    };
    const canvas = h("canvas", { ...size, role: "img", "aria-label": "The picture" });
    this.#pen = canvas.getContext("2d");
    this.#pen.drawImage(bitmap, 0, 0, size.width, size.height);
    this.#pen.scale(size.width / width, size.height / height);
    this.#outlines = h("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" });
    this.element = h(
      "div.picture",
      { style: `--ratio: ${width / height}` },
      canvas,
      this.#outlines,
    );
  }

  /** Pointing at the outline or at its `partner` in a list lights up both. */
  outline(corners, id, { caption, partner }) {
    const tone = `--tone: ${colourOf(id)}`;
    const polygon = h(caption ? "polygon" : "polygon.faint", {
      points: corners.join(" "),
      style: tone,
    });
    this.#outlines.append(polygon);
    const pair = [polygon, partner].filter(Boolean);
    const light = (isLit) => pair.forEach((each) => each.classList.toggle("lit", isLit));
    for (const each of pair) {
      each.onpointerenter = () => light(true);
      each.onpointerleave = () => light(false);
    }
    polygon.onclick = () => partner?.scrollIntoView({ block: "nearest" });
    if (!caption) return;
    const [left, top] = [this.#width, this.#height].map(
      (size, axis) =>
        (100 * Math.max(0, Math.min(...corners.map((corner) => corner[axis])))) / size,
    );
    this.element.append(h("span.tag", { style: `${tone}; left: ${left}%; top: ${top}%` }, caption));
  }

  /** Colours the picture by a grey PNG in base64. `idOf` gives a value's class, or null for none.
   * Returns false if the browser cannot read the values. */
  async tint(mask, idOf, [left, top, right, bottom] = [0, 0, this.#width, this.#height]) {
    const pen = await valuesOf(mask);
    if (!pen) return false;
    const image = pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height);
    const ids = Array.from({ length: 256 }, (_, value) => idOf(value));
    const palette = ids.map((id) => (id === null ? [0, 0, 0, 0] : [...rgbOf(id), TINT]));
    for (let at = 0; at < image.data.length; at += 4) image.data.set(palette[image.data[at]], at);
    pen.putImageData(image, 0, 0);
    const [x, y] = [left, top].map((edge) => Math.max(0, edge));
    const [width, height] = [Math.min(right, this.#width) - x, Math.min(bottom, this.#height) - y];
    this.#pen.drawImage(pen.canvas, x, y, width, height);
    return true;
  }
}

async function valuesOf(mask) {
  const png = fromBase64(mask);
  const hasEightBits = png[24] === 8; // A canvas would keep only the high byte of more.
  const bitmap = hasEightBits && (await bitmapOf(png, { colorSpaceConversion: "none" }));
  if (!bitmap) return null;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((size) => Math.ceil(size * scale));
  const pen = h("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  pen.imageSmoothingEnabled = false; // Between two classes lies no third.
  pen.drawImage(bitmap, 0, 0, width, height);
  return pen;
}
