// The list of models at the side.

import { h } from "../lib/dom.js";
import { modelLink } from "../lib/places.js";
import { stateOf } from "./state.js";

export function navigation(models, place) {
  const link = (href, isHere, ...text) => h("a", { href, "aria-current": isHere && "page" }, text);
  function modelEntry(model) {
    const [{ name }, [state, tone]] = [model, stateOf(model)];
    const dot = h(`span.dot.${tone}`, { title: state });
    return link(modelLink(name), name === place.model, dot, h("span.name", { title: name }, name));
  }
  return [
    link("#/", place.model === undefined, "Overview"),
    models.length > 0 && h("h2", "Models"),
    models.map(modelEntry),
  ];
}
