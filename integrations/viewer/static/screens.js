// Screenshots with their action drawn on them, and the dialog that enlarges them.

import { button, byId, element, fill, shape } from "./dom.js";
import { address } from "./state.js";

const titles = new WeakMap(); // of each picture's button
let current = null; // the button of the picture that is enlarged

const heading = element("h3", {});
const stage = element("div", { class: "stage" });
const previous = button({}, () => step(-1), "‹ Previous");
const next = button({}, () => step(1), "Next ›");
const actualSize = button({ "aria-pressed": false }, toggleSize, "Actual size");
const close = button({ autofocus: "" }, closeEnlarged, "Close");
const bar = element("div", { class: "heading" }, heading, previous, next, actualSize, close);
const dialog = document.body.appendChild(element("dialog", { "aria-label": "An enlarged image" }, bar, stage));

export function screenshot({ digest, size: [width, height], ring, arrow }, turn, label, store) {
  const shot = image(digest, store, `The screen before: ${label}`, { width, height });
  const radius = Math.max(width, height) / 36;
  const overlay = ring && shape("svg", { viewBox: `0 0 ${width} ${height}` }, marks(ring, arrow, radius));
  const control = enlargeable(`${turn}: ${label}`, shot, overlay);
  return element("figure", { class: width > height ? "screen wide" : "screen" }, control);
}

export const promptImage = (digest, turn, store) =>
  enlargeable(`${turn}: an image in the prompt`, image(digest, store, "An image in the prompt"));

export function closeIfGone() {
  if (!current?.isConnected) closeEnlarged();
}

function closeEnlarged() {
  dialog.close();
}

function image(digest, store, alt, size = {}) {
  return element("img", { loading: "lazy", src: address("image", { store, digest }), alt, ...size });
}

function enlargeable(title, ...layers) {
  const attributes = { class: "enlarge", title: "Enlarge", "aria-label": `Enlarge ${title}`, "data-key": title };
  const control = button(attributes, () => enlarge(control), element("span", { class: "picture" }, layers));
  titles.set(control, title);
  return control;
}

function enlarge(control) {
  current = control;
  const picture = control.firstChild.cloneNode(true);
  const shot = control.querySelector("img");
  // A screenshot may not have loaded yet, but it has its size as attributes.
  picture.style.setProperty("--width", shot.getAttribute("width") ?? shot.naturalWidth);
  picture.style.setProperty("--height", shot.getAttribute("height") ?? shot.naturalHeight);
  picture.firstChild.loading = "eager";
  fill(heading, titles.get(control));
  fill(stage, picture);
  previous.ariaDisabled = !neighbor(-1);
  next.ariaDisabled = !neighbor(1);
  if (!dialog.open) dialog.showModal();
}

// A screenshot's neighbors are the other turns' screenshots, and a prompt's image has its prompt's.
function neighbor(offset) {
  const row = [...(current.closest(".prompt")?.querySelectorAll(".enlarge") ?? byId("episode").querySelectorAll(".screen .enlarge"))];
  return row.includes(current) ? row[row.indexOf(current) + offset] : undefined;
}

function step(offset) {
  if (neighbor(offset)) enlarge(neighbor(offset));
}

function toggleSize() {
  actualSize.ariaPressed = stage.classList.toggle("actual");
}

// A ring where the finger touches, and an arrow where it moves. A white edge keeps both visible.
function marks([x, y], arrow, radius) {
  const parts = () => [
    shape("circle", { cx: x, cy: y, r: radius }),
    arrow && shape("path", { d: arrowPath(...arrow, radius) }),
  ];
  return [shape("g", { class: "edge" }, parts()), shape("g", { class: "mark" }, parts())];
}

function arrowPath(x, y, endX, endY, size) {
  const back = Math.atan2(y - endY, x - endX);
  const barb = (turn) => `${endX + size * Math.cos(back + turn)} ${endY + size * Math.sin(back + turn)}`;
  return `M${x} ${y}L${endX} ${endY}M${barb(0.5)}L${endX} ${endY}L${barb(-0.5)}`;
}

dialog.addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!offset || event.altKey || event.metaKey || stage.contains(event.target)) return; // there, arrows scroll
  event.preventDefault();
  step(offset);
});
stage.addEventListener("click", ({ target }) => (target === stage ? closeEnlarged() : toggleSize()));
dialog.addEventListener("close", () => current.focus());
addEventListener("popstate", closeEnlarged);
