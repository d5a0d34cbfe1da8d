// Requests to the server's public routes. The key travels only in a header.

import { parseJson } from "./json.js";

const STORED_KEY = "jitserve.key";

export class ApiError extends Error {
  /** The status is 0 if no reply came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(STORED_KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(STORED_KEY, key.trim());
export const forgetKey = () => sessionStorage.removeItem(STORED_KEY);

export function modelPath(model, version) {
  const path = `v1/models/${encodeURIComponent(model)}`;
  return version ? `${path}/versions/${encodeURIComponent(version)}` : path;
}

export function functionPath({ model, version }, name) {
  return `${modelPath(model, version)}/functions/${encodeURIComponent(name)}`;
}

/** Gives a successful response, and throws `ApiError` otherwise. */
export async function send(path, options = {}) {
  const headers = { ...options.headers, ...authorization() };
  let response;
  try {
    // With credentials, the browser would answer a 401 with a password dialog of its own.
    response = await fetch(path, { ...options, headers, credentials: "omit", cache: "no-store" });
  } catch {
    throw new ApiError(0, "the server did not answer.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // A proxy's errors are no JSON.
  throw new ApiError(response.status, body?.error ?? `the reply has status ${response.status}.`);
}

export async function sendForJson(path, options) {
  return parseJson(await (await send(path, options)).text());
}

function authorization() {
  if (!hasKey()) return {};
  // A header takes one character for each byte.
  const bytes = new TextEncoder().encode(sessionStorage.getItem(STORED_KEY));
  return { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
}
