// Asks for a key: by itself when the server is locked, or from the button at the top.

import { forgetKey, hasKey, setKey } from "../lib/api.js";
import { byId, fill } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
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
    const kind = summary?.admin.allowed ? "Admin key" : "Change key";
    byId("key-button").textContent = hasKey() && !isLocked ? kind : "Enter key";
  }

  #open() {
    byId("key-forget").hidden = !hasKey();
    fill(byId("key-problem"));
    if (!this.#dialog.open) this.#dialog.showModal();
  }

  async #use(key) {
    const wantsAdmin = !this.#wasLocked;
    setKey(key);
    await this.#monitor.poll();
    const { connection, summary } = this.#monitor;
    if (connection === "locked") {
      forgetKey();
      this.#complain("The server does not know this key.");
    } else if (wantsAdmin && connection === "live" && !summary.admin.allowed) {
      this.#complain(sentence(summary.admin.reason));
    } else {
      this.#dialog.close();
    }
  }

  #complain(text) {
    fill(byId("key-problem"), notice("bad", text));
    byId("key").select();
  }
}
