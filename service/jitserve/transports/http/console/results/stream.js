// A stream as it arrives: pieces of text run together, and each event is listed with its time.

import { fill, h } from "../lib/dom.js";
import { duration, shortened } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { copyButton } from "../lib/widgets.js";
import { viewOf } from "./choose.js";

const MOST_LISTED = 200;
const LONGEST_LISTED = 200;

export class StreamView {
  #call;
  #page;
  #joined = [];
  #prose = h("p.prose", { dir: "auto" });
  #whole = h("div.stack.tight");
  #events = h("ol.rows.events", { tabindex: 0 });
  #element = h("div.stack", this.#whole, h("div.stack.tight", h("h3", "Events"), this.#events));

  constructor(call, page) {
    [this.#call, this.#page] = [call, page];
  }

  /** Returns the view, which is the same element each time. */
  async add({ result }, seconds) {
    const { yields, result: whole } = this.#call.described.python;
    if (yields.hint === whole.hint) {
      // Each event is a part of one list, such as a page's lines.
      this.#joined = this.#joined.concat(result);
      fill(this.#whole, await viewOf({ result: this.#joined }, this.#call, this.#page));
    } else if (yields.kind === "text" && typeof result === "string") {
      this.#addText(result);
    }
    this.#list(result, seconds);
    return this.#element;
  }

  #addText(text) {
    this.#prose.append(text);
    if (this.#whole.firstChild) return;
    fill(this.#whole, this.#prose, h("div.row.end", copyButton("Copy text", () => this.#prose.textContent)));
  }

  #list(value, seconds) {
    const text = shortened(writeJson(value), LONGEST_LISTED);
    this.#events.append(h("li", h("code.name", text), h("span.score", duration(seconds))));
    if (this.#events.childElementCount > MOST_LISTED) this.#events.firstChild.remove();
    this.#events.scrollTop = this.#events.scrollHeight;
  }
}
