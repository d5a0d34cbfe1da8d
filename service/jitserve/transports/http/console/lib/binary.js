// Bytes and pictures that arrive inside JSON.

export const fromBase64 = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));

/** An `ImageBitmap`, or null if the browser cannot decode it. */
export function bitmapOf(content, options) {
  return createImageBitmap(new Blob([content]), options).catch(() => null);
}
