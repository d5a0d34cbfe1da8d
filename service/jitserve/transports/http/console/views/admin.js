// A model's buttons that need an admin key.

import { modelPath, send } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { notice } from "../lib/widgets.js";

export class AdminControls {
  element = h("div.admin");
  /** What came of the last action. */
  outcome = h("div");
  #monitor;
  #model;
  #busyWith = null;

  constructor(monitor) {
    this.#monitor = monitor;
  }

  update(model = this.#model) {
    this.#model = model;
    const { allowed, reason } = this.#monitor.summary.admin;
    const button = (action) => {
      const isOff = !allowed || !action.applies || this.#busyWith !== null;
      const attributes = {
        "aria-disabled": isOff && "true", // Unlike `disabled`, it keeps the focus.
        "aria-describedby": !allowed && "admin-reason",
        onclick: () => isOff || this.#run(action),
      };
      return h("button.button", attributes, action.label, action.label === this.#busyWith && "…");
    };
    patch(
      this.element,
      h("div.row", actionsFor(model).map(button)),
      !allowed && h("p.muted.small", { id: "admin-reason" }, sentence(reason)),
    );
  }

  async #run({ label, path, question, done }) {
    if (question && !confirm(question)) return;
    this.#busyWith = label;
    this.update();
    fill(this.outcome);
    try {
      await send(path, { method: "POST" });
      fill(this.outcome, notice("good", done));
    } catch (error) {
      fill(this.outcome, notice("bad", `${label} failed: ${error.message}`));
    }
    this.#busyWith = null;
    await this.#monitor.poll();
  }
}

function actionsFor({ name, state, versions }) {
  const repository = `v2/repository/models/${encodeURIComponent(name)}`;
  const isServed = versions.length > 0;
  return [
    {
      label: isServed ? "Reload" : "Load",
      path: `${repository}/load`,
      applies: true,
      done: "The model is loaded.",
    },
    {
      label: "Drop scratch",
      path: `${modelPath(name)}/scratch/drop`,
      applies: isServed,
      done: "Its working memory was given back.",
    },
    {
      label: "Unload",
      path: `${repository}/unload`,
      applies: state !== "unloaded",
      question: `Stop serving ${name}? Its calls will fail until it is loaded again.`,
      done: "The model is unloaded.",
    },
  ];
}
