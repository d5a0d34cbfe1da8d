// A stream as it arrives: pieces of text run together, and each event is listed with its time.

import { fill, h } from "../lib/dom.js";
import { duration, shortened } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { copyButton } from "../lib/widgets.js";

const MOST_LISTED = 200;
const LONGEST_LISTED = 200;

export class StreamView {
  #prose = h("p.prose", { dir: "auto" });
  #whole = h("div.stack.tight");
  #events = h("ol.rows.events", { tabindex: 0 });
  #element = h("div.stack", this.#whole, h("div.stack.tight", h("h3", "Events"), this.#events));
  #isText;

  constructor({ kind, is_list: isList }) {
    this.#isText = kind === "text" && !isList;
  }

  /** Returns the view, which is the same element each time. */
  add({ result }, seconds) {
    if (this.#isText) this.#addText(result);
    this.#list(result, seconds);
    return this.#element;
  }

  #addText(text) {
    this.#prose.append(text);
    if (this.#whole.firstChild) return;
    fill(
      this.#whole,
      this.#prose,
      h(
        "div.row.end",
        copyButton("Copy text", () => this.#prose.textContent),
      ),
    );
  }

  #list(value, seconds) {
    const text = shortened(writeJson(value), LONGEST_LISTED);
    this.#events.append(h("li", h("code.name", text), h("span.score", duration(seconds))));
    if (this.#events.childElementCount > MOST_LISTED) this.#events.firstChild.remove();
    this.#events.scrollTop = this.#events.scrollHeight;
  }
}
