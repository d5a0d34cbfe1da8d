// One control for each kind of parameter. `read` gives null for an option that is left empty.

import { fill, h } from "../lib/dom.js";
import { bytes, count, sentence } from "../lib/format.js";
import { parseJson, writeJson } from "../lib/json.js";
import { select } from "../lib/widgets.js";

const LONGEST_EDITED = 50_000; // Characters. A text area gets slow beyond.

export function fieldFor(parameter, example, onFile) {
  const { kind, dtype, is_list: isList } = parameter;
  const choices =
    !isList && (dtype === "bool" && kind === "number" ? [true, false] : schemaOf(parameter).enum);
  if (kind === "bytes") return new FileField(parameter, example, onFile);
  if (choices) return new ChoiceField(parameter, example, choices);
  return kind === "text" ? new TextField(parameter, example) : new JsonField(parameter, example);
}

/** Of `X | None`, that of X. */
function schemaOf({ json_schema: schema }) {
  const members = schema?.anyOf?.filter((member) => member.type !== "null");
  return { ...(members?.length === 1 && members[0]), ...schema };
}

const entryOf = (value) => ({ value, json: writeJson(value) });

class Field {
  #problem = h("p.problem", { role: "alert" });

  /** `shown` holds the control, if that does not stand alone. */
  constructor(parameter, control, { note = "", shown = control } = {}) {
    const { name, hint } = parameter;
    const help = [schemaOf(parameter).description, note].filter(Boolean).join(". ");
    this.parameter = parameter;
    this.control = control;
    control.setAttribute("aria-label", name);
    this.element = h(
      "div.field",
      h("label", h("span.caption", h("code.strong", name), h("code.muted", hint)), shown),
      help && h("p.muted.small", help),
      this.#problem,
    );
  }

  complain(message) {
    fill(this.#problem, message && sentence(message));
    this.control.setAttribute("aria-invalid", String(Boolean(message)));
    if (!message) return;
    this.element.closest("details")?.setAttribute("open", "");
    this.control.focus();
  }
}

function placeholderOf(parameter) {
  const usual = schemaOf(parameter).default;
  return parameter.required ? "" : usual == null ? "Optional" : `${usual} (default)`;
}

class ChoiceField extends Field {
  constructor(parameter, example, choices) {
    const pairs = choices.map((choice) => [writeJson(choice), String(choice)]);
    super(
      parameter,
      select(parameter.required ? pairs : [["", placeholderOf(parameter)], ...pairs], {}),
    );
    if (example !== undefined) this.control.value = writeJson(example);
  }

  read() {
    return this.control.value ? entryOf(parseJson(this.control.value)) : null;
  }
}

class TextField extends Field {
  constructor(parameter, example) {
    const { is_list: isList, required } = parameter;
    const attributes = {
      rows: isList ? 5 : required ? 2 : 1,
      placeholder: placeholderOf(parameter),
    };
    const text = [example ?? []].flat().join("\n");
    super(parameter, h("textarea", attributes, text), { note: isList ? "One on each line" : "" });
  }

  read() {
    const text = this.control.value;
    if (!text && !this.parameter.required) return null;
    return entryOf(this.parameter.is_list ? text.split("\n").filter((line) => line.trim()) : text);
  }
}

class JsonField extends Field {
  /** A value that is too long to edit. It counts while the control is empty. */
  #held = null;

  constructor(parameter, example) {
    const isLong = parameter.required && (parameter.kind !== "number" || parameter.is_list);
    super(
      parameter,
      h(isLong ? "textarea.mono" : "input.mono", { rows: isLong && 6, spellcheck: "false" }),
    );
    this.#show(example === undefined ? "" : writeJson(example), "An example");
  }

  async take([file]) {
    if (!/\.(json|txt)$/i.test(file.name)) {
      return this.complain(`it takes ${this.parameter.hint} as JSON, which ${file.name} is not.`);
    }
    this.#show(await file.text(), file.name);
    this.control.dispatchEvent(new Event("input", { bubbles: true }));
  }

  read() {
    const json = this.control.value.trim() || this.#held;
    if (!json && !this.parameter.required) return null;
    if (!json) throw new Error("this input needs a value.");
    try {
      return { value: parseJson(json), json }; // The text is sent as it is, so 2.0 stays 2.0.
    } catch (error) {
      throw new Error(`this is not JSON: ${error.message}`);
    }
  }

  #show(text, origin) {
    this.#held = text.length > LONGEST_EDITED ? text : null;
    this.control.value = this.#held ? "" : text;
    this.control.placeholder = this.#held
      ? `${origin} of ${bytes(text.length)} will be sent. To replace it, type here or drop a JSON file.`
      : placeholderOf(this.parameter);
  }
}

class FileField extends Field {
  #names;
  #onFile;

  constructor(parameter, example, onFile) {
    const input = h("input.unseen", { type: "file", multiple: parameter.is_list });
    const names = h("strong");
    const zone = h(
      "span.drop",
      input,
      names,
      h("span.muted.small", "Drop, paste or choose a file"),
    );
    super(parameter, input, { shown: zone });
    [this.#names, this.#onFile] = [names, onFile];
    input.onchange = () => {
      if (input.files.length) this.take([...input.files]);
      input.value = ""; // So that the same file can be chosen again.
    };
    zone.ondrop = (event) => {
      event.preventDefault();
      event.stopPropagation(); // The form would give it to its first file field.
      if (event.dataTransfer.files.length) this.take([...event.dataTransfer.files]);
    };
    this.#show(example ? [example] : []);
  }

  take(files) {
    this.#show(this.parameter.is_list ? files : files.slice(0, 1));
    this.#onFile();
  }

  read() {
    if (this.files.length) return { files: this.files };
    if (this.parameter.required) throw new Error("this input needs a file.");
    return null;
  }

  #show(files) {
    this.files = files;
    const [file] = files;
    const one = file ? `${file.name} · ${bytes(file.size)}` : "No file";
    fill(this.#names, files.length > 1 ? count(files.length, "file") : one);
  }
}
