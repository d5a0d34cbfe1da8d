// The list of models at the side.

import { h } from "../lib/dom.js";
import { modelLink } from "../lib/places.js";
import { toneOf } from "../lib/widgets.js";

export function navigation(models, place) {
  const link = (href, isHere, ...text) => h("a", { href, "aria-current": isHere && "page" }, text);
  return [
    link("#/", place.model === undefined, "Overview"),
    models.length > 0 && h("h2", "Models"),
    models.map(({ name, state }) =>
      link(
        modelLink(name),
        name === place.model,
        h(`span.dot.${toneOf(state)}`, { title: state }),
        h("span.name", { title: name }, name),
      ),
    ),
  ];
}
