// What a model is doing now: its charts, its rollout, and each function's counts.

import { h } from "../lib/dom.js";
import { duration, rate, whole } from "../lib/format.js";
import { card, chip, table } from "../lib/widgets.js";
import { charts } from "./charts.js";
import { rollout } from "./rollout.js";

export function activity(model, history) {
  const isOwn = (each) => each.model === model.name;
  const rows = model.functions.map((row) => ({
    ...row,
    now: history.recent(
      (each) => isOwn(each) && each.version === row.version && each.name === row.name,
    ),
  }));
  const figures = {
    "Calls/s": ({ now }) => rate(now.rate),
    Median: ({ now }) => duration(now.p50),
    p95: ({ now }) => duration(now.p95),
    Waiting: (row) => whole(row.queue_depth),
    "All calls": (row) => whole(row.calls),
    "All errors": (row) => h(row.errors ? "span.bad" : "span", whole(row.errors)),
  };
  const columns = {
    Function: (row) => h("code.strong", row.name),
    Version: (row) => chip(row.version),
    ...figures,
  };
  return [
    charts(history, isOwn),
    model.rollout && rollout(model.rollout),
    rows.length > 0 &&
      card({ title: "By function" }, table(columns, rows, { numeric: Object.keys(figures) })),
  ];
}
