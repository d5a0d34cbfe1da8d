// The word and the colour for a model's state.

import { sentence } from "../lib/format.js";

const TONES = { ready: "good", failed: "bad", loading: "warn" };

/** A pair of them. */
export function stateOf({ state, resident_versions: resident }) {
  if (state === "ready" && !resident.length) return ["On demand", "accent"];
  return [sentence(state), TONES[state] ?? "plain"];
}
