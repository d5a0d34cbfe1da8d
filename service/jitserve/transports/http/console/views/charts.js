// The live charts of rate, latency, errors and queue.

import { h } from "../lib/dom.js";
import { duration, rate } from "../lib/format.js";

const SPAN_STEP_SECONDS = 30; // The axis widens by this, as the history grows.

// The first of a chart's lines is its headline. `least` is the lowest top of its axis.
const CHARTS = [
  { title: "Calls", lines: ["rate"], tone: "accent", show: rate, unit: "a second", least: 1 },
  { title: "Latency", lines: ["p50", "p95"], tone: "teal", show: duration, least: 0.001 },
  { title: "Errors", lines: ["errors"], tone: "bad", show: rate, unit: "a second", least: 1 },
  { title: "Queue", lines: ["queue"], tone: "warn", show: rate, unit: "waiting", least: 5 },
];

export function charts(history, isChosen) {
  const [points, now] = [history.series(isChosen), history.recent(isChosen)];
  const span = SPAN_STEP_SECONDS * (Math.ceil(points[0]?.age / SPAN_STEP_SECONDS) || 1);
  return h(
    "div.charts",
    CHARTS.map((each) => chart(each, points, now, span)),
  );
}

function chart({ title, lines, tone, show, unit, least }, points, now, span) {
  const top = roundUp(
    Math.max(least, ...points.flatMap((point) => lines.map((key) => point[key]))),
  );
  const [main, second] = lines;
  const runs = (key) => runsOf(points, key, top, span);
  const note = second ? `median · ${second} ${show(now[second])}` : unit;
  return h(
    "section.card.chart",
    { style: `--tone: var(--${tone})` },
    h("h2", title),
    h("p", h("strong", show(now[main])), h("span.muted.block", note)),
    h("div.axis", h("span", show(top))),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.area", { d: runs(main).map(area).join("") }),
      h("path.line", { d: runs(main).map(line).join("") }),
      second && h("path.line.second", { d: runs(second).map(line).join("") }),
    ),
    h("div.axis", h("span", `${span} s ago`), h("span", "now")),
  );
}

/** Lists of [x, y], broken where there is no value. */
function runsOf(points, key, top, span) {
  const runs = [[]];
  for (const { age, [key]: value } of points) {
    if (value === null) runs.push([]);
    else runs.at(-1).push([100 - (100 * age) / span, 100 - (100 * value) / top]);
  }
  return runs.filter((run) => run.length);
}

const line = (run) => `M${run[0]}L${run.join(" ")}`; // A lone point becomes a dot.
const area = (run) => `M${run[0][0]},100L${run.join(" ")}V100Z`;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}
