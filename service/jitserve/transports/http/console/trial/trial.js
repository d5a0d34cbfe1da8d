// "Try it": a form for one of a model's functions, its result, and the same call as code.

import { functionPath, sendForJson } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { writeJson } from "../lib/json.js";
import { card, select } from "../lib/widgets.js";
import { Form } from "./form.js";
import { Output } from "./output.js";
import { PREVIEW, hasPreview, pageOf } from "./pages.js";
import { exampleFor } from "./samples.js";
import { Snippets } from "./snippets.js";

export class Trial {
  #status;
  #target;
  #function;
  #form = null;
  /** Those that were offered before the form was there. */
  #earlyFiles = [];
  #fields = h("div.stack");
  #output = new Output((page) => this.#run(page));
  #snippets = new Snippets();
  /** Stops whatever is under way. */
  #work = new AbortController();

  constructor(status, target) {
    this.#status = status;
    this.#target = target;
    const names = bestFirst(status);
    const choice = select(
      names.map((name) => [name, name]),
      { "aria-label": "Function" },
    );
    choice.onchange = () => this.#choose(choice.value);
    const stop = h("button.button.stop", { type: "button", onclick: () => this.close() }, "Stop");
    const buttons = h("div.row", h("button.button.primary", "Run"), stop);
    const form = h("form.stack", { novalidate: true }, this.#fields, buttons);
    this.element = h(
      "div.trial",
      card({ title: "Request", aside: choice }, form),
      this.#output.element,
      this.#snippets.element,
    );
    this.#listen(form);
    this.#choose(names[0]);
  }

  fits(status) {
    const signatures = ({ functions }) =>
      writeJson(Object.values(functions).map((f) => [f.name, f.inputs, f.outputs, f.python]));
    return signatures(status) === signatures(this.#status);
  }

  aimAt(target) {
    this.#target = target;
    this.#showSnippets();
  }

  offer(files) {
    if (this.#form) this.#form.offer(files);
    else this.#earlyFiles = files;
  }

  close() {
    this.#work.abort();
  }

  #listen(form) {
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#run(this.#output.page);
    };
    form.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
    };
    form.oninput = () => this.#showSnippets();
  }

  #begin() {
    this.close();
    this.#work = new AbortController();
    return this.#work.signal;
  }

  async #choose(name) {
    const described = (this.#function = this.#status.functions[name]);
    this.#begin();
    this.#form = null;
    this.#output.clear();
    fill(this.#fields, h("p.muted", "Fetching an example…"));
    const path = `${functionPath(this.#target, name)}/example`;
    const { inputs } = await sendForJson(path).catch(() => ({ inputs: {} }));
    const example = await exampleFor(described, this.#status.task, inputs);
    if (described !== this.#function) return;
    const isPaged = hasPreview(this.#status) && name !== PREVIEW;
    this.#form = new Form(described, example, { isPaged, onFile: () => this.#run(0) });
    const description = described.python?.description.split("\n\n")[0];
    fill(this.#fields, description && h("p.muted", description), this.#form.elements);
    this.#showSnippets();
    this.#form.offer(this.#earlyFiles.splice(0));
  }

  #call(entries) {
    return { target: this.#target, described: this.#function, entries };
  }

  #showSnippets(page = this.#output.pagedTo) {
    const entries = this.#form?.read(page, { isQuiet: true });
    if (entries) this.#snippets.show(this.#call(entries));
  }

  async #run(number) {
    const form = this.#form;
    if (!form?.read(null)) return;
    const signal = this.#begin();
    this.#output.wait(signal);
    const page = await pageOf(form.upload, number, form.isPaged && this.#target, signal);
    if (signal.aborted) return;
    const pagedTo = page?.count > 1 ? number : null;
    const entries = form.read(pagedTo);
    if (!entries) return this.close();
    this.#showSnippets(pagedTo);
    await this.#output.show(this.#call(entries), page, signal);
  }
}

/** A task or Python function is what people came for, and the layer's own are its parts. */
function bestFirst({ functions }) {
  const isMain = (name) => functions[name].python && name !== PREVIEW;
  const rank = (name) => (isMain(name) ? 0 : name === "forward" ? 1 : 2);
  return Object.keys(functions).sort((a, b) => rank(a) - rank(b));
}
