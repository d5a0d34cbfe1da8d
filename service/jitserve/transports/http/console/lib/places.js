// The addresses of the views: `#/` and `#/models/NAME/TAB`.

export function modelLink(model, tab = "try") {
  return `#/models/${encodeURIComponent(model)}/${tab}`;
}

/** Its `model` is undefined on the overview. */
export function currentPlace() {
  const [, section, model, tab] = location.hash.split("/");
  try {
    return section === "models" && model ? { model: decodeURIComponent(model), tab } : {};
  } catch {
    return { model, tab }; // It was typed with a bare %.
  }
}
