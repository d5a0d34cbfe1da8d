// Polls the server while the tab is visible, and knows whether it answers.

import { sendForJson } from "./api.js";
import { History } from "./history.js";

const PAUSE_MS = 2000;
const PAUSE_MS_AN_ENTRY = 10; // A summary's cost grows with the models and functions in it.
const PATIENCE_MS = 8000;

export class Monitor {
  /** "live", "gone" or "locked", once the first poll has ended. */
  connection = null;
  /** The latest. It stays while the server is gone. */
  summary = null;
  history = new History();
  #onChange;
  #timer;
  #polls = 0;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  start() {
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) clearTimeout(this.#timer);
      else this.poll();
    });
    this.poll();
  }

  async poll() {
    clearTimeout(this.#timer);
    const number = ++this.#polls;
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const reply = await sendForJson("v1/summary", { signal }).catch((error) => error);
    if (number !== this.#polls) return; // A later one has begun, perhaps with another key.
    this.#take(reply);
    if (!document.hidden && this.connection !== "locked") {
      this.#timer = setTimeout(() => this.poll(), this.#pause());
    }
    this.#onChange();
  }

  #take(reply) {
    if (reply instanceof Error) {
      this.connection = reply.status === 401 ? "locked" : "gone";
      if (this.connection === "locked") this.summary = null;
      this.history.interrupt();
    } else {
      this.connection = "live";
      this.summary = reply;
      this.history.add(reply);
    }
  }

  #pause() {
    const entries = this.summary?.models.flatMap((model) => [model, ...model.functions]) ?? [];
    return Math.max(PAUSE_MS, PAUSE_MS_AN_ENTRY * entries.length);
  }
}
