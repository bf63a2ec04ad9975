// Building and updating elements. Text only ever enters the page as text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const UNPRINTABLE = /\0([89a-f][0-9a-f])|[^\P{Cc}\n\t]|[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

/** Shows terminal escapes, direction marks and bytes that are not UTF-8 as `\x1b` and the like. */
export function plain(text) {
  return text.replace(UNPRINTABLE, (character, byte) => {
    const code = byte ?? character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
  });
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

function filled(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style")
      Object.assign(element.style, value); // the security policy forbids the attribute
    else if (isShown(value)) element.setAttribute(name, value);
  }
  for (const child of rest.flat(Infinity).filter(isShown)) {
    element.append(child instanceof Node ? child : plain(String(child)));
  }
  return element;
}

/** `html("a.button", {href}, "text", child)`. The attributes are optional; null and false are left out. */
export function html(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return filled(document.createElementNS(SVG, tag), classes, rest);
}

/** Gives `parent` these children by changing what differs, which keeps focus, selection and scrolling. */
export function render(parent, ...children) {
  patchChildren(parent, html("div", children));
}

function patchChildren(shown, wanted) {
  const old = [...shown.childNodes];
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, position) => (old[position] ? patch(old[position], node) : shown.append(node)));
  old.slice(fresh.length).forEach((node) => node.remove());
}

function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeName !== wanted.nodeName || shown.getAttribute?.("name") !== wanted.getAttribute?.("name")) {
    shown.replaceWith(wanted);
  } else if (shown instanceof Text) {
    if (wanted.data.startsWith(shown.data)) shown.appendData(wanted.data.slice(shown.length));
    else shown.data = wanted.data;
  } else {
    patchAttributes(shown, wanted);
    patchChildren(shown, wanted);
  }
}

function patchAttributes(shown, wanted) {
  if (shown.getAttribute("value") !== wanted.getAttribute("value")) shown.value = wanted.value;
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (name === "style") shown.style.cssText = value;
    else if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}
