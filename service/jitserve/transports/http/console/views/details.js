// A version's functions, with their signatures, batching and pools, and its attributes.

import { h } from "../lib/dom.js";
import { count, sentence, shortened, tensorType } from "../lib/format.js";
import { writeJson } from "../lib/json.js";
import { badge, card, copyButton, table } from "../lib/widgets.js";

const LONGEST_VALUE = 300;

export function details({ functions, attributes }) {
  return [
    Object.values(functions).map(functionCard),
    Object.keys(attributes).length > 0 && card({ title: "Attributes" }, attributeTable(attributes)),
  ];
}

function functionCard({ name, inputs, outputs, python, batching, pools, precision, state }) {
  const part = (title, ...content) => h("div", h("h3", title), content);
  const kind = [badge(python ? "Python" : "Saved"), precision && badge(precision)];
  return card(
    { title: h("code", name), aside: h("div.row", kind) },
    python?.description && h("p.description", python.description),
    h(
      "div.columns",
      part("Inputs", values(python?.parameters ?? inputs)),
      part("Outputs", values(python ? [python.result] : outputs)),
      part(
        "Batching",
        batching.enabled ? badge(`Up to ${count(batching.max_rows, "row")}`, "good") : badge("Off"),
        h("p.muted", sentence(batching.reason)),
      ),
      part("Pools", pools.map(pool)),
      state.length > 0 &&
        part(
          "State of a sequence",
          state.map((each) => h("p", h("code", `${each.output} → ${each.input}`))),
        ),
    ),
  );
}

function values(all) {
  const value = (each) =>
    h(
      "li",
      h("code", each.name, " ", h("span.muted", each.hint ?? tensorType(each))),
      (each.optional || each.required === false) && h("span.muted.small", " optional"),
    );
  return all.length ? h("ul.values", all.map(value)) : h("p.muted", "None");
}

function pool({ device, engines, provider }) {
  return h("p", `${engines} on ${device}`, h("span.muted.small.block", provider));
}

function attributeTable(attributes) {
  const rows = Object.entries(attributes).map(([name, value]) => ({
    name,
    value,
    text: writeJson(value),
  }));
  const columns = {
    Name: ({ name }) => h("code.strong", name),
    Value: ({ value, text }) => [
      h("code", shortened(text, LONGEST_VALUE)),
      text.length > LONGEST_VALUE &&
        copyButton(
          Array.isArray(value) ? `Copy ${count(value.length, "item")}` : "Copy",
          () => text,
        ),
    ],
  };
  return table(columns, rows);
}
