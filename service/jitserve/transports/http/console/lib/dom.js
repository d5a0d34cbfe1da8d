// Builds and updates elements. A string always becomes a text node, never markup.

const SVG_TAGS = new Set(["svg", "path", "polygon"]);

export const byId = (id) => document.getElementById(id);

/** `h("a.button", {href}, "text")`. Attributes are optional, and empty children are skipped. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) set(element, name, value);
  element.append(...nodesOf(rest));
  return element;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...nodesOf(children));
}

/** As `fill`, but it keeps the nodes that are there, and with them the focus and the selection.
 * So the children may have no handler but `onclick`, and nobody may hold on to them. */
export function patch(parent, ...children) {
  const wanted = nodesOf(children);
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node instanceof Element) patchElement(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
}

function patchElement(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) set(present, name, value);
  }
  present.onclick = wanted.onclick;
  patch(present, [...wanted.childNodes]);
}

function set(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (name === "style")
    element.style.cssText = value; // The policy forbids the attribute.
  else if (value !== false && value != null)
    element.setAttribute(name, value === true ? "" : value);
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}
