// One model: its heading, and tabs to try it, watch it and read its functions.

import { modelPath, sendForJson } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { bytes, sentence, taskName } from "../lib/format.js";
import { modelLink } from "../lib/places.js";
import { badge, empty, notice, select } from "../lib/widgets.js";
import { Trial } from "../trial/trial.js";
import { activity } from "./activity.js";
import { AdminControls } from "./admin.js";
import { details } from "./details.js";
import { stateOf } from "./state.js";

const TABS = { try: "Try it", activity: "Activity", details: "Functions" };

export class ModelPage {
  #monitor;
  #admin;
  #title = h("div");
  #errors = h("div.stack.tight");
  #tabs = h("nav.tabs", { "aria-label": "Views of the model" });
  #versionChoice = h("div");
  #panels = { try: h("div"), activity: h("div.stack"), details: h("div.stack") };
  /** Empty for whichever the server routes to. */
  #version = "";
  /** Names the state of the model whose functions were last asked for. */
  #revision = null;
  #trial = null;

  constructor(name, monitor) {
    this.name = name;
    this.#monitor = monitor;
    this.#admin = new AdminControls(monitor);
    this.#showInstead("Reading its functions…");
    this.element = h(
      "div.stack",
      h("header.heading", this.#title, this.#admin.element),
      this.#admin.outcome,
      this.#errors,
      h("div.tab-bar", this.#tabs, this.#versionChoice),
      Object.values(this.#panels),
    );
  }

  update(model, wantedTab) {
    const tab = Object.hasOwn(TABS, wantedTab) ? wantedTab : "try";
    const link = ([key, text]) =>
      h("a", { href: modelLink(this.name, key), "aria-current": key === tab && "page" }, text);
    patch(this.#title, title(model));
    patch(
      this.#errors,
      model.errors.map((error) => notice("bad", sentence(error))),
      model.task_refusal && notice("warn", `It has no task, because ${model.task_refusal}`),
    );
    patch(this.#tabs, Object.entries(TABS).map(link));
    patch(this.#panels.activity, activity(model, this.#monitor.history));
    for (const [key, panel] of Object.entries(this.#panels)) panel.hidden = key !== tab;
    this.#admin.update(model);

    const revision = JSON.stringify([model.state, model.versions, model.loads]);
    if (this.#monitor.connection !== "live") {
      this.#revision = null; // It may come back with other files.
    } else if (revision !== this.#revision) {
      this.#revision = revision;
      this.#offerVersions(model.versions);
      this.#describe();
    }
  }

  /** Takes files that were dropped or pasted anywhere on the page. */
  offer(files) {
    if (!files.length || !this.#trial) return;
    location.hash = modelLink(this.name, "try");
    this.#trial.offer(files);
  }

  close() {
    this.#trial?.close();
    this.#trial = null;
  }

  #offerVersions(versions) {
    if (!versions.includes(this.#version)) this.#version = "";
    const choices = [["", "Routed version"], ...versions.map((each) => [each, `Version ${each}`])];
    const choice = select(choices, { "aria-label": "Version" });
    choice.value = this.#version;
    choice.onchange = () => {
      this.#version = choice.value;
      this.#describe();
    };
    fill(this.#versionChoice, versions.length > 1 && choice);
  }

  async #describe() {
    const [version, revision] = [this.#version, this.#revision];
    const status = await sendForJson(modelPath(this.name, version)).catch(() => null);
    if (version !== this.#version || revision !== this.#revision) return;
    if (!status) {
      this.#revision = null; // The next poll asks again.
    } else if (Object.keys(status.functions).length) {
      fill(this.#panels.details, details(status));
      this.#showTrial(status, { model: this.name, version });
    } else {
      this.#showInstead(`Nothing is being served: the model's state is ${status.state}.`);
    }
  }

  #showInstead(text) {
    this.close();
    for (const panel of [this.#panels.try, this.#panels.details]) fill(panel, empty(text));
  }

  /** What the user has entered stays, unless the functions have changed. */
  #showTrial(status, target) {
    if (this.#trial?.fits(status)) return this.#trial.aimAt(target);
    this.close();
    this.#trial = new Trial(status, target);
    fill(this.#panels.try, this.#trial.element);
  }
}

function title(model) {
  const { name, task, versions, devices, parameter_bytes: weights } = model;
  const facts = [
    task && taskName(task),
    versions.length && `${versions.length > 1 ? "Versions" : "Version"} ${versions.join(", ")}`,
    devices.join(", "),
    weights && `${bytes(weights)} of weights`,
  ];
  return [
    h("div.row", h("h1", name), badge(...stateOf(model))),
    h("p.muted", facts.filter(Boolean).join(" · ")),
  ];
}
