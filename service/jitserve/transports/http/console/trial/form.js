// A field for each of a function's parameters.

import { h } from "../lib/dom.js";
import { tensorType } from "../lib/format.js";
import { fieldFor } from "./fields.js";

const PAGES = "pages";
const MOST_OPEN_OPTIONS = 2;

/** A saved function's inputs, in the form that a Python function's have. */
export function parametersOf({ python, inputs }) {
  const parameter = (input) => ({
    name: input.name,
    hint: tensorType(input),
    kind: "tensor",
    required: !input.optional,
  });
  return python?.parameters ?? inputs.map(parameter);
}

export class Form {
  #fields;
  #takesPages;

  /** If it `isPaged`, the server can show its upload, and the pager fills `pages`. */
  constructor(described, example, { isPaged, onFile }) {
    const parameters = parametersOf(described);
    this.isPaged = isPaged;
    this.#takesPages = isPaged && parameters.some(({ name }) => name === PAGES);
    this.#fields = parameters
      .filter(({ name }) => !(this.#takesPages && name === PAGES))
      .map((each) => fieldFor(each, example.get(each.name), onFile));
  }

  get elements() {
    const having = (required) =>
      this.#fields
        .filter((each) => each.parameter.required === required)
        .map((each) => each.element);
    const options = having(false);
    if (options.length <= MOST_OPEN_OPTIONS) return [having(true), options];
    return [having(true), h("details", h("summary", "More options"), h("div.stack", options))];
  }

  get #fileField() {
    return this.#fields.find((field) => field.parameter.kind === "bytes");
  }

  /** The file that results are drawn over. */
  get upload() {
    return this.#fileField?.files[0];
  }

  /** For files that were dropped or pasted beside the fields. */
  offer(files) {
    if (files.length) (this.#fileField ?? this.#fields.find((field) => field.take))?.take(files);
  }

  /** An entry for each field that is filled: `{name, value, json}` or `{name, files}`, with
   * `isList` and `isText`. Null if one is wrong, which is pointed out unless `isQuiet`. */
  read(page, { isQuiet = false } = {}) {
    const entries = [];
    for (const field of this.#fields) {
      const { name, kind, is_list: isList } = field.parameter;
      try {
        const content = field.read();
        if (content) entries.push({ name, isList, isText: kind === "text", ...content });
        field.complain(null);
      } catch (error) {
        if (!isQuiet) field.complain(error.message);
        return null;
      }
    }
    if (this.#takesPages && page !== null) {
      entries.push({ name: PAGES, isText: true, value: String(page), json: `"${page}"` });
    }
    return entries;
  }
}
