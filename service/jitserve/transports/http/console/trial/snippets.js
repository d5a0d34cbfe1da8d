// The call in the form, as curl and as Python. A key appears only as the variable KEY.

import { hasKey } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { writeJson } from "../lib/json.js";
import { card, code, copyButton, saveButton, switcher } from "../lib/widgets.js";
import { formParts, hasFiles, isStream, jsonBody, pathOf } from "./call.js";
import { SampleFile } from "./samples.js";

const LONGEST_INLINE = 4000;
const BODY_FILE = "request.json";
const PYTHON_WORDS = { true: "True", false: "False", null: "None" };
const WRITERS = { curl, Python: python };

export class Snippets {
  #call = null;
  #language = "curl";
  #code = code("");
  #download = h("div.row");

  constructor() {
    const languages = switcher(Object.keys(WRITERS), (language) => {
      this.#language = language;
      this.show(this.#call);
    });
    const aside = h(
      "div.row",
      languages,
      copyButton("Copy", () => this.#code.textContent),
    );
    this.element = card({ title: "Code", aside }, h("div.stack.tight", this.#code, this.#download));
    this.element.classList.add("snippets");
  }

  show(call) {
    this.#call = call;
    if (!call) return;
    fill(this.#code, WRITERS[this.#language](call));
    fill(
      this.#download,
      filesToSave(call).map((file) => saveButton(`Save ${file.name}`, file)),
    );
  }
}

/** Those that the code names, and that exist only in this page. */
function filesToSave(call) {
  if (isLong(call)) return [new File([jsonBody(call)], BODY_FILE)];
  return call.entries
    .flatMap((each) => each.files ?? [])
    .filter((file) => file instanceof SampleFile);
}

const isLong = (call) => !hasFiles(call) && jsonBody(call).length > LONGEST_INLINE;
const address = (path) => new URL(path, location.href).href;
const shellWord = (text) =>
  /^[\w@=:/.+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

function curl(call) {
  const lines = [`curl ${shellWord(address(pathOf(call)))}`];
  if (hasKey()) lines.push('-H "Authorization: Bearer $KEY"');
  if (isStream(call)) lines.push("-N -H 'Accept: text/event-stream'");
  if (hasFiles(call)) lines.push(...formParts(call).map(curlField));
  else lines.push(`-d ${isLong(call) ? `@${BODY_FILE}` : shellWord(jsonBody(call))}`);
  return lines.join(" \\\n  ");
}

/** To -F, a leading @ or < and any ; or , have a meaning. */
function curlField([name, part]) {
  const isPlain = (text) => /^[\w.+-]+$/.test(text);
  if (part instanceof File) {
    const file = isPlain(part.name) ? part.name : `"${part.name.replace(/["\\]/g, "\\$&")}"`;
    return `-F ${shellWord(`${name}=@${file}`)}`;
  }
  return `${isPlain(part) ? "-F" : "--form-string"} ${shellWord(`${name}=${part}`)}`;
}

function python(call) {
  const { target, described } = call;
  const settings = [writeJson(address(".").replace(/\/$/, "")), writeJson(target.model)];
  if (target.version) settings.push(`version=${target.version}`);
  if (hasKey()) settings.push('api_key=os.environ["KEY"]');
  const imports = [
    isLong(call) && "import json",
    hasKey() && "import os",
    (isLong(call) || hasFiles(call)) && "from pathlib import Path",
    "import jitserve",
  ];
  const callee = `model.function(${writeJson(described.name)})`;
  const use = isStream(call)
    ? [`    for value in ${callee}.run_stream(inputs):`, "        print(value)"]
    : [`    print(${callee}.run(inputs))`];
  const client = `with jitserve.Client(${settings.join(", ")}) as model:`;
  return [...imports.filter(Boolean), "", `inputs = ${pythonInputs(call)}`, client, ...use].join(
    "\n",
  );
}

function pythonInputs(call) {
  if (isLong(call)) return `json.loads(Path("${BODY_FILE}").read_bytes())["inputs"]`;
  const members = call.entries.map(({ name, files, value, isList }) => {
    const contents = files?.map((file) => `Path(${writeJson(file.name)}).read_bytes()`).join(", ");
    const literal = contents ?? writeJson(value, { words: PYTHON_WORDS, indent: "    " });
    return `    ${writeJson(name)}: ${files && isList ? `[${literal}]` : literal},\n`;
  });
  return `{\n${members.join("")}}`;
}
