// The whole server: its charts, and a row for each model.

import { h } from "../lib/dom.js";
import { NOTHING, bytes, count, duration, rate, sentence, taskName } from "../lib/format.js";
import { modelLink } from "../lib/places.js";
import { badge, card, chip, empty, meter, notice, table } from "../lib/widgets.js";
import { charts } from "./charts.js";
import { stateOf } from "./state.js";

export function overview(summary, history) {
  const { models } = summary;
  const ready = models.filter((model) => model.state === "ready").length;
  const facts = `${ready} of ${count(models.length, "model")} ready · ${count(summary.workers, "worker")}`;
  return h(
    "article.stack",
    h("header.heading", h("div", h("h1", "Overview"), h("p.muted", facts)), memory(summary)),
    charts(history, () => true),
    problems(summary),
    card(
      { title: "Models" },
      models.length
        ? modelTable(models, history)
        : empty("No model was found in the served paths."),
    ),
  );
}

function memory(summary) {
  function gauge(title, used, limit) {
    const text = h("span", h("span.muted", title), ` ${bytes(used)} of ${bytes(limit)}`);
    return h("div.memory", text, meter(used / limit));
  }
  const budget = summary.model_memory_limit_bytes;
  return h(
    "div.row.gauges",
    budget !== null && gauge("Models", summary.model_memory_bytes, budget),
    gauge("Memory", summary.memory_used_bytes, summary.memory_limit_bytes),
  );
}

function modelTable(models, history) {
  const rows = models.map((model) => ({
    ...model,
    now: history.recent((each) => each.model === model.name),
  }));
  const size = (value) => (value ? bytes(value) : NOTHING);
  const figures = {
    Weights: (model) => size(model.parameter_bytes),
    Scratch: (model) => size(model.scratch_bytes),
    "Calls/s": ({ now }) => rate(now.rate),
    p95: ({ now }) => duration(now.p95),
    "Errors/s": ({ now }) => h(now.errors ? "span.bad" : "span", rate(now.errors)),
  };
  const columns = {
    Model: ({ name, task }) => [
      h("a.strong", { href: modelLink(name) }, name),
      task && h("div.muted.small", taskName(task)),
    ],
    State: (model) => badge(...stateOf(model)),
    Versions: ({ versions }) => (versions.length ? versions.map(chip) : NOTHING),
    Devices: (model) => model.devices.join(", ") || NOTHING,
    ...figures,
  };
  return table(columns, rows, { numeric: Object.keys(figures) });
}

function problems({ errors, models }) {
  const all = [
    ...errors.map((error) => notice("bad", sentence(error))),
    ...models.flatMap(({ name, errors }) =>
      errors.map((error) => notice("bad", h("strong", name), ": ", error)),
    ),
  ];
  return all.length > 0 && card({ title: "Failed loads" }, h("div.stack.tight", all));
}
