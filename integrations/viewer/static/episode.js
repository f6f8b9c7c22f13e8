// One episode: its facts, its group's tree, and each turn.

import { badge, element, figure, fill, outcomeOf, shape, signOf } from "./dom.js";
import { address, get } from "./state.js";
import { treeView } from "./tree.js";

export function episodeView(episode, group, store) {
  const { word, kind } = outcomeOf(episode);
  const place = `#${episode.id} · ${episode.phase}, iteration ${episode.iteration} · ${episode.env}`;
  return [
    element(
      "div",
      { class: "heading" },
      element("h2", {}, episode.task || "Episode"),
      badge(word, kind),
      badge(`score ${figure(episode.score)}`),
      badge(episode.termination.replace("_", " ")),
      episode.task_type && badge(episode.task_type),
      episode.look_ahead && badge(`look-ahead by ${episode.look_ahead}`, "mixed"),
      element("small", {}, place),
    ),
    episode.instruction && element("p", { class: "instruction" }, episode.instruction),
    episode.error && element("p", { class: "instruction bad" }, episode.error),
    group.size > 1 && treeView(group, episode.id),
    episode.turns.map((turn, index) => turnView(turn, { store, episode: episode.id, turn: index + 1 })),
    episode.last_observation &&
      element("section", { class: "card" }, text("Last observation", episode.last_observation)),
  ];
}

function turnView(turn, query) {
  const trained = turn.advantage !== null;
  const heading = element(
    "div",
    { class: "heading" },
    element("h3", {}, `Turn ${query.turn}`),
    turn.speaker && badge(turn.speaker),
    element("code", { title: turn.action }, turn.aside ? "a note to itself" : turn.label),
    !turn.valid && badge("invalid", "bad"),
    !turn.well_formed && badge("malformed", "mixed"),
    turn.finish_reason === "length" && badge("cut off", "mixed"),
    badge(`reward ${figure(turn.reward, true)}`, signOf(turn.reward)),
    trained && badge(`advantage ${figure(turn.advantage, true)}`, signOf(turn.advantage)),
  );
  const texts = element(
    "div",
    { class: "texts" },
    text("Observation", turn.observation),
    text("Reply", turn.reply, "reply"),
    turn.expert_reply !== null && text("The expert's reply", turn.expert_reply, "reply"),
    turn.has_prompt && promptView(query),
  );
  const shot = turn.screenshot && screenshot(turn.screenshot, turn.label, query.store);
  return element("section", { class: "card turn" }, heading, element("div", { class: "body" }, shot, texts));
}

function text(title, content, kind = "") {
  return [element("h4", {}, title), element("pre", { class: kind }, content)];
}

function promptView(query) {
  const details = element("details", {}, element("summary", {}, "Prompt"));
  const content = details.appendChild(element("div", { class: "prompt" }));
  details.addEventListener("toggle", async () => {
    if (!details.open) return;
    try {
      const { messages, tools } = await get("prompt", query);
      fill(
        content,
        tools.length > 0 && text("tools", JSON.stringify(tools, null, 2)),
        messages.map(({ role, content, images }) => [
          text(role, content),
          images.map((digest) => image(digest, query.store, "An image in the prompt")),
        ]),
      );
    } catch (error) {
      fill(content, element("p", { class: "bad" }, error.message));
    }
  });
  return details;
}

function image(digest, store, alt, size = {}) {
  return element("img", { loading: "lazy", src: address("image", { store, digest }), alt, ...size });
}

function screenshot({ digest, size: [width, height], mark }, label, store) {
  const shot = image(digest, store, `The screen before: ${label}`, { width, height });
  const radius = Math.max(width, height) / 28;
  const overlay = mark && shape("svg", { viewBox: `0 0 ${width} ${height}` }, marked(mark, radius));
  const frame = element("div", {}, shot, overlay);
  const kind = width > height ? "screen wide" : "screen";
  return element("figure", { class: kind }, frame, element("figcaption", {}, label));
}

// A ring where the finger touches, and an arrow where it moves. A white edge keeps both visible.
function marked([x, y, endX, endY], radius) {
  const parts = () => [
    shape("circle", { cx: x, cy: y, r: radius }),
    endX !== undefined && shape("path", { d: arrow(x, y, endX, endY, radius) }),
  ];
  return [shape("g", { class: "edge" }, parts()), shape("g", { class: "mark" }, parts())];
}

function arrow(x, y, endX, endY, size) {
  const back = Math.atan2(y - endY, x - endX);
  const barb = (turn) => `${endX + size * Math.cos(back + turn)} ${endY + size * Math.sin(back + turn)}`;
  return `M${x} ${y}L${endX} ${endY}M${barb(0.5)}L${endX} ${endY}L${barb(-0.5)}`;
}
