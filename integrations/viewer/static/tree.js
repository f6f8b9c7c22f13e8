// A group's episodes as a tree, each branch in the color of how its episodes ended.

import { badge, counted, element, figure } from "./dom.js";
import { link } from "./state.js";

const FIRST_STEPS = 3;
let isOpen = true;

export function treeView({ size, tree }, chosen) {
  const shown = tree.episodes.length;
  const count = shown < size ? `${shown} of its group's ${size}` : `Its group's ${size}`;
  const details = element(
    "details",
    { class: "card tree", ...(isOpen && { open: "" }) },
    element("summary", { "data-key": "tree" }, `${count} episodes, from the same start`),
    element("ul", {}, branchView(tree, chosen)),
  );
  details.addEventListener("toggle", () => (isOpen = details.open));
  return details;
}

function branchView(branch, chosen) {
  const { episodes, faults, tally, steps, branches, end } = branch;
  const more = steps.slice(FIRST_STEPS, -1);
  const others = { title: more.map((step) => step.label).join("\n") };
  const line = element(
    "div",
    { class: `branch ${episodes.includes(chosen) ? "current" : ""}` },
    tally.length ? tally.map(({ word, kind, count }) => badge(`${word} ${count}`, kind)) : successesView(branch),
    !tally.length && faults > 0 && element("small", {}, counted(faults, "fault")),
    steps.length ? steps.slice(0, FIRST_STEPS).map(stepView) : element("small", {}, "the start"),
    more.length > 0 && element("small", others, `${more.length} more`),
    steps.length > FIRST_STEPS && stepView(steps.at(-1)),
    branch.decisive && element("em", {}, "the branches below differ in outcome"),
    element("span", { class: "ends" }, end.map(endView)),
  );
  const children = branches.map((child) => branchView(child, chosen));
  return element("li", { class: kindOf(branch) }, line, children.length > 0 && element("ul", {}, children));
}

// A fault says nothing about a choice, and so does not change the color.
function kindOf({ episodes, successes, faults, tally, score }) {
  if (tally.length) return tally.length > 1 ? "mixed" : tally[0].kind;
  if (score === null) return "";
  return successes === episodes.length - faults ? "good" : successes ? "mixed" : "bad";
}

function successesView(branch) {
  const share = `${branch.successes} of ${branch.episodes.length}`;
  return Object.assign(badge(share, kindOf(branch)), { title: `${share} succeeded, mean score ${figure(branch.score)}` });
}

function stepView({ number, speaker, label, valid, advantage }) {
  const text = speaker ? `${speaker}: ${label}` : label;
  const title = advantage === null ? text : `${text}\nmean advantage ${figure(advantage, true)}`;
  return element("code", { title, class: valid ? "" : "invalid" }, element("i", {}, number), text);
}

function endView({ id, word, kind, score }) {
  const attributes = { class: `badge ${kind}`, href: link({ episode: id }), title: word, "data-key": `end ${id}` };
  return element("a", attributes, `#${id} · ${["success", "failure"].includes(word) ? figure(score) : word}`);
}
