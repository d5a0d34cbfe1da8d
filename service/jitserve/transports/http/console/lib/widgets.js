// The small parts that all views are made of.

import { fill, h } from "./dom.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const chip = (text) => h("span.chip", text);
export const empty = (...text) => h("p.empty", text);
export const code = (text) => h("pre.code", { tabindex: 0 }, text);

export function notice(tone, ...content) {
  return h(`p.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, content);
}

/** `aside` stands at the right of the title. */
export function card({ title, aside }, ...content) {
  return h("section.card", h("header", h("h2", title), aside), content);
}

export function meter(share, colour = "var(--accent)") {
  const width = 100 * Math.min(Math.max(share, 0), 1);
  return h("span.meter", h("span", { style: `width: ${width}%; background: ${colour}` }));
}

/** `columns` maps each heading to a function of a row. On a phone, each row becomes a block. */
export function table(columns, rows, { numeric = [] } = {}) {
  const headings = Object.keys(columns);
  const kind = (heading) => (numeric.includes(heading) ? ".number" : "");
  const cell = (row, heading) =>
    h(`td${kind(heading)}`, { "data-label": heading }, columns[heading](row));
  return h(
    "table.list",
    h(
      "thead",
      h(
        "tr",
        headings.map((each) => h(`th${kind(each)}`, { scope: "col" }, each)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          headings.map((each) => cell(row, each)),
        ),
      ),
    ),
  );
}

/** `choices` are pairs of a value and its text. */
export function select(choices, attributes) {
  return h(
    "select",
    attributes,
    choices.map(([value, text]) => h("option", { value }, text)),
  );
}

/** Buttons of which one is pressed. */
export function switcher(names, onChoose) {
  const buttons = names.map((name, i) =>
    h("button", { type: "button", "aria-pressed": String(!i), onclick: () => choose(name) }, name),
  );
  function choose(name) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", String(names[i] === name)));
    onChoose(name);
  }
  return h("div.switcher", { role: "group" }, buttons);
}

export function copyButton(label, getText) {
  const button = h("button.button.small", { type: "button", "aria-live": "polite" }, label);
  button.onclick = async () => {
    await copy(getText());
    fill(button, "Copied");
    setTimeout(() => fill(button, label), 1500);
  };
  return button;
}

export function saveButton(label, file) {
  function save() {
    const href = URL.createObjectURL(file);
    h("a", { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return h("button.button.small", { type: "button", onclick: save }, label);
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP from another machine has only the older way.
  function supply(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", supply, { once: true });
  document.execCommand("copy");
}
