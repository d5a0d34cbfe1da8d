// Asks for a key: by itself when the server is locked, or from the button at the top.

import { forgetKey, hasKey, setKey } from "../lib/api.js";
import { byId, fill } from "../lib/dom.js";
import { notice } from "../lib/widgets.js";

export class KeyDialog {
  #monitor;
  #dialog = byId("key-dialog");
  #wasLocked = false;

  constructor(monitor) {
    this.#monitor = monitor;
    byId("key-button").onclick = () => this.#open();
    byId("key-cancel").onclick = () => this.#dialog.close();
    byId("key-forget").onclick = () => {
      forgetKey();
      this.#dialog.close();
      monitor.poll();
    };
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      this.#use(byId("key").value);
    };
    this.#dialog.onclose = () => byId("key-form").reset();
  }

  update() {
    const { connection, summary } = this.#monitor;
    const isLocked = connection === "locked";
    if (isLocked && !this.#wasLocked) this.#open();
    this.#wasLocked = isLocked;
    const kind = summary?.admin.allowed ? "Admin key" : "API key";
    byId("key-button").textContent = hasKey() && !isLocked ? kind : "Enter key";
  }

  #open() {
    byId("key-forget").hidden = !hasKey();
    fill(byId("key-problem"));
    if (!this.#dialog.open) this.#dialog.showModal();
  }

  async #use(key) {
    setKey(key);
    await this.#monitor.poll();
    if (this.#monitor.connection !== "locked") return this.#dialog.close();
    forgetKey();
    fill(byId("key-problem"), notice("bad", "The server does not know this key."));
    byId("key").select();
  }
}
