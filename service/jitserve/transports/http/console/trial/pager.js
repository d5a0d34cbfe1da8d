// Steps through a document. People count its pages from 1, and the server from 0.

import { fill, h } from "../lib/dom.js";

export class Pager {
  number = 0;
  #count = 1;
  #input = h("input", { type: "number", min: 1, "aria-label": "Page" });
  #total = h("span.muted");
  #previous = h("button.button.small", { "aria-label": "Previous page" }, "←");
  #next = h("button.button.small", { "aria-label": "Next page" }, "→");

  constructor(onPage) {
    const go = (wanted) => {
      const number = Math.min(Math.max(Math.round(wanted) || 0, 0), this.#count - 1);
      const hasMoved = number !== this.number;
      this.show({ number, count: this.#count });
      if (hasMoved) onPage(number);
    };
    this.#previous.onclick = () => go(this.number - 1);
    this.#next.onclick = () => go(this.number + 1);
    this.#input.onchange = () => go(this.#input.valueAsNumber - 1);
    this.element = h("div.row.pager", this.#previous, "Page", this.#input, this.#total, this.#next);
  }

  show(page) {
    [this.number, this.#count] = [page?.number ?? 0, page?.count ?? 1];
    this.element.hidden = this.#count < 2;
    this.#input.value = this.number + 1;
    this.#input.max = this.#count;
    fill(this.#total, `of ${this.#count}`);
    this.#previous.setAttribute("aria-disabled", String(this.number === 0));
    this.#next.setAttribute("aria-disabled", String(this.number === this.#count - 1));
  }
}
