// Building elements. Strings only ever become text nodes, so stored markup stays text.

export const byId = (id) => document.getElementById(id);

export const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Children that stay are not moved, and so keep their focus, selection and scroll position. If the
// focused element goes, the focus passes to the one with the same `data-key`, or else to `node`.
export function fill(node, ...children) {
  const focused = document.activeElement;
  const hadFocus = node.contains(focused);
  const wanted = shown(children);
  const staying = new Set(wanted);
  for (const child of [...node.childNodes]) if (!staying.has(child)) child.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else node.append(child);
  }
  if (!hadFocus || focused === document.activeElement) return;
  const { key } = focused.dataset;
  const heir = [...node.querySelectorAll("[data-key]")].find((other) => other.dataset.key === key);
  (heir ?? node).focus({ preventScroll: true });
}

// A function that fills `node` from pairs of [inputs, draw], and draws only those with new inputs.
export function refiller(node) {
  let drawn = new Map();
  return (parts) => {
    const keyed = parts.filter(Boolean).map(([inputs, draw]) => [JSON.stringify(inputs), draw]);
    drawn = new Map(keyed.map(([key, draw]) => [key, drawn.get(key) ?? draw()]));
    fill(node, [...drawn.values()]);
  };
}

export function button(attributes, onClick, ...children) {
  const node = element("button", { type: "button", ...attributes }, children);
  node.addEventListener("click", onClick);
  return node;
}

export const badge = (text, kind = "") => element("span", { class: `badge ${kind}` }, text);

export function figure(value, signed = false) {
  if (typeof value !== "number") return value ?? "–";
  return (signed && value > 0 ? "+" : "") + Number(value.toPrecision(3));
}

export const signOf = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "");

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...shown(children));
  return node;
}

// What is empty or false is left out, so that `condition && child` can stand in a list.
const shown = (children) => children.flat(Infinity).filter((child) => child || child === 0);
