// How a model's calls are shared among its versions, and how its shadow agrees.

import { h } from "../lib/dom.js";
import { duration, percent, rounded, whole } from "../lib/format.js";
import { badge, card, chip, meter, notice, table } from "../lib/widgets.js";

export function rollout(report) {
  const { shadow, withdrawn, waits_for: awaited } = report;
  return card(
    { title: "Rollout", aside: h("span.muted.small", "Since each version was loaded") },
    h(
      "div.stack.tight",
      awaited.length > 0 && notice("warn", `New settings wait for version ${awaited.join(", ")}.`),
      Object.entries(withdrawn).map(([version, reason]) =>
        notice("bad", `The guard took version ${version}'s traffic away: ${reason}`),
      ),
      versionTable(report),
      shadow && agreement(shadow),
    ),
  );
}

function versionTable({ traffic, labels, shadow, versions }) {
  const served = Object.entries(versions).map(([version, counts]) => ({ version, ...counts }));
  const isOnlyShadow = ({ version }) => version === shadow?.version && !traffic[version];
  const rows = [...served.filter((row) => !isOnlyShadow(row)), ...(shadow ? [shadow] : [])];
  const share = ({ version }) => (traffic[version] ?? 0) / 100;
  const figures = {
    Calls: (row) => whole(row.calls),
    Errors: ({ errors, calls }) =>
      errors ? h("span.bad", `${whole(errors)} (${percent(errors / calls)})`) : 0,
    Median: (row) => duration(row.latency?.p50),
    p95: (row) => duration(row.latency?.p95),
  };
  const columns = {
    Version: ({ version }) => [
      chip(version),
      Object.keys(labels).map((label) => labels[label] === version && badge(label)),
    ],
    Share: (row) =>
      row === shadow
        ? badge("Shadow", "accent")
        : h("div.share", meter(share(row)), percent(share(row))),
    ...figures,
  };
  return table(columns, rows, { numeric: Object.keys(figures) });
}

function agreement(shadow) {
  const fact = (term, value) => h("div", h("dt", term), h("dd", value));
  return h(
    "dl.facts",
    fact("Shadow agreement", percent(shadow.agreement)),
    fact("Agreed", whole(shadow.agreed)),
    fact("Differed", whole(shadow.differed)),
    fact("Shed", whole(shadow.shed)),
    fact("Largest difference", rounded(shadow.largest_difference ?? Infinity)),
  );
}
