// A text of an episode. A long one is cut short, above a button that shows all of it.

import { button, counted, element } from "./dom.js";

// A text within both limits is always whole. viewer.css cuts the others at fewer lines than these.
const MAX_LINES = 30;
const MAX_CHARS = 3000;

// `marked` is a line to highlight.
export function text(title, content, { kind = "", marked } = {}) {
  const at = marked ? `${content}\n`.lastIndexOf(`\n${marked}\n`) + 1 : 0;
  const pieces = at ? [content.slice(0, at), element("mark", {}, marked), content.slice(at + marked.length)] : content;
  const block = element("pre", { class: kind }, pieces);
  const lines = content.trimEnd().split("\n").length;
  const size = lines > MAX_LINES ? counted(lines, "line") : content.length > MAX_CHARS && counted(content.length, "character");
  return [title && element("h4", {}, title), block, size && expander(block, `Show all ${size}`)];
}

function expander(block, offer) {
  const show = (isWhole) => {
    block.classList.toggle("cut", !isWhole);
    Object.assign(control, { textContent: isWhole ? "Show less" : offer, ariaExpanded: isWhole });
  };
  const control = button({ class: "more" }, () => {
    const opens = block.classList.contains("cut");
    show(opens);
    if (!opens) control.scrollIntoView({ block: "nearest" });
  });
  show(false);
  return control;
}

// The choice is a class of the pane, and so holds for the next episode too.
export function wholeTextsSwitch(pane) {
  const box = element("input", { type: "checkbox", id: "whole", "data-key": "whole" });
  box.checked = pane.classList.contains("whole");
  box.addEventListener("change", () => pane.classList.toggle("whole", box.checked));
  return element("label", {}, box, "Whole texts");
}
