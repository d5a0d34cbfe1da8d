// The card that makes a call and shows what comes back, with the time taken and a pager.

import { fill, h } from "../lib/dom.js";
import { count, duration, sentence } from "../lib/format.js";
import { parseJson } from "../lib/json.js";
import { badge, card, empty, notice, switcher } from "../lib/widgets.js";
import { jsonView, viewOf } from "../results/choose.js";
import { Picture } from "../results/picture.js";
import { StreamView } from "../results/stream.js";
import { isStream, repliesTo } from "./call.js";
import { Pager } from "./pager.js";

export class Output {
  #timing = h("span.timing", { role: "status" });
  #problem = h("div");
  #views = { View: h("div"), JSON: h("div", { hidden: true }) };
  #pager;
  /** The text of each reply, which is laid out as JSON only if someone looks. */
  #texts = [];

  constructor(onPage) {
    this.#pager = new Pager(onPage);
    const choice = switcher(Object.keys(this.#views), (chosen) => {
      for (const [name, view] of Object.entries(this.#views)) view.hidden = name !== chosen;
      this.#showJson();
    });
    this.element = card(
      { title: "Result", aside: h("div.row", this.#timing, choice) },
      h("div.stack.tight", this.#pager.element, this.#problem, Object.values(this.#views)),
    );
    this.element.classList.add("output");
  }

  get page() {
    return this.#pager.number;
  }

  /** Null unless the upload has several pages. */
  get pagedTo() {
    return this.#pager.element.hidden ? null : this.page;
  }

  clear() {
    this.#reset(null);
    fill(this.#timing);
    fill(this.#views.View, empty("Run the function to see its result here."));
  }

  wait(signal) {
    this.element.setAttribute("aria-busy", "true");
    fill(this.#timing, badge("Running", "warn"));
    signal.onabort = () => this.#end(signal, badge("Stopped"));
  }

  async show(call, page, signal) {
    this.#reset(page);
    fill(this.#views.View, page && new Picture(page).element);
    const started = performance.now();
    const elapsed = () => (performance.now() - started) / 1000;
    const stream = isStream(call) && new StreamView(call.described.python.yields);
    let [version, seconds] = [null, null];
    try {
      for await (const text of repliesTo(call, signal)) {
        seconds = elapsed();
        const reply = parseJson(text);
        const view = await (stream
          ? stream.add(reply.outputs, seconds)
          : viewOf(reply.outputs, call, page));
        if (signal.aborted) return;
        version = reply.version;
        this.#texts.push(text);
        if (view !== this.#views.View.firstChild) fill(this.#views.View, view);
      }
      if (stream && !this.#texts.length) fill(this.#views.View, empty("The stream had no values."));
      const facts = [stream && count(this.#texts.length, "event"), version && `version ${version}`];
      const time = badge(duration(stream ? elapsed() : seconds), "good");
      this.#end(signal, time, h("span.muted.small", facts.filter(Boolean).join(" · ")));
    } catch (error) {
      if (signal.aborted) return;
      fill(this.#problem, notice("bad", sentence(error.message)));
      this.#end(signal, badge(error.status ? `Error ${error.status}` : "Failed", "bad"));
    }
  }

  #reset(page) {
    this.#texts = [];
    this.#pager.show(page);
    fill(this.#problem);
    this.#showJson();
  }

  #end(signal, ...timing) {
    signal.onabort = null;
    this.element.removeAttribute("aria-busy");
    fill(this.#timing, timing);
    this.#showJson();
  }

  #showJson() {
    if (this.#views.JSON.hidden) return;
    const replies = this.#texts.map(parseJson);
    const shown = replies.length
      ? jsonView(replies.length > 1 ? replies : replies[0])
      : empty("No reply.");
    fill(this.#views.JSON, shown);
  }
}
