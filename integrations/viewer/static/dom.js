// Building elements. Strings only ever become text nodes, so stored markup stays text.

export const byId = (id) => document.getElementById(id);

export const element = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function fill(node, ...children) {
  node.replaceChildren(...shown(children));
}

export const badge = (text, kind = "") => element("span", { class: `badge ${kind}` }, text);

export function figure(value, signed = false) {
  if (typeof value !== "number") return value ?? "–";
  return (signed && value > 0 ? "+" : "") + Number(value.toPrecision(3));
}

export const signOf = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "");

export function outcomeOf({ success, termination, score }) {
  if (termination === "fault" || (termination === "timeout" && score === null)) return { word: "fault", kind: "" };
  return success ? { word: "success", kind: "good" } : { word: "failure", kind: "bad" };
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  fill(node, children);
  return node;
}

// What is empty or false is left out, so that `condition && child` can stand in a list.
const shown = (children) => children.flat(Infinity).filter((child) => child || child === 0);
