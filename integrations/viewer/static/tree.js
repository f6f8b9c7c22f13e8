// A group's episodes as a tree, each branch in the colour of how its episodes ended.

import { badge, element, figure, outcomeOf } from "./dom.js";
import { link } from "./state.js";

const FIRST_STEPS = 3;

export function treeView({ size, tree }, chosen) {
  const shown = tree.episodes.length;
  const count = shown < size ? `${shown} of its group's ${size}` : `Its group's ${size}`;
  return element(
    "details",
    { class: "card tree", open: "" },
    element("summary", {}, `${count} episodes, from the same start`),
    element("ul", {}, branchView(tree, chosen)),
  );
}

function branchView(branch, chosen) {
  const { episodes, successes, steps, branches, end } = branch;
  const scored = branch.score !== null;
  const kind = !scored ? "" : successes === episodes.length ? "good" : successes ? "mixed" : "bad";
  const more = steps.slice(FIRST_STEPS, -1);
  const others = { title: more.map((step) => step.label).join("\n") };
  const line = element(
    "div",
    { class: `branch ${episodes.includes(chosen) ? "current" : ""}` },
    badge(`${successes} of ${episodes.length}`, kind),
    steps.length ? steps.slice(0, FIRST_STEPS).map(stepView) : element("small", {}, "the start"),
    more.length > 0 && element("small", others, `${more.length} more`),
    steps.length > FIRST_STEPS && stepView(steps.at(-1)),
    branch.decisive && element("em", {}, "the branches below differ in outcome"),
    element("span", { class: "ends" }, end.map(endView)),
  );
  line.firstChild.title = `${successes} of ${episodes.length} succeeded, mean score ${figure(branch.score)}`;
  const children = branches.map((child) => branchView(child, chosen));
  return element("li", { class: kind }, line, children.length > 0 && element("ul", {}, children));
}

function stepView({ number, speaker, label, valid, advantage }) {
  const text = speaker ? `${speaker}: ${label}` : label;
  const title = advantage === null ? text : `${text}\nmean advantage ${figure(advantage, true)}`;
  return element("code", { title, class: valid ? "" : "invalid" }, element("i", {}, number), text);
}

function endView(episode) {
  const { word, kind } = outcomeOf(episode);
  const attributes = { class: `badge ${kind}`, href: link({ episode: episode.id }), title: word };
  const anchor = element("a", attributes, `#${episode.id} · ${kind ? figure(episode.score) : word}`);
  // The filters may have changed since the tree was drawn.
  anchor.addEventListener("click", () => (anchor.href = link({ episode: episode.id })));
  return anchor;
}
