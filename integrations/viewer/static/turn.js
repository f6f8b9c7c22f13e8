// One turn: what the agent saw and said, and what came of it.

import { badge, element, figure, fill, signOf } from "./dom.js";
import { promptImage, screenshot } from "./screens.js";
import { get } from "./state.js";
import { text } from "./texts.js";

export function turnView(turn, query) {
  const title = `Turn ${query.turn}`;
  const trained = turn.advantage !== null;
  const heading = element(
    "div",
    { class: "heading" },
    element("h3", {}, title),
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
    text("Observation", turn.observation, { marked: turn.element }),
    text("Reply", turn.reply, { kind: "reply" }),
    turn.expert_reply !== null && text("The expert's reply", turn.expert_reply, { kind: "reply" }),
    turn.info.length > 0 && infoView(turn.info),
    turn.has_prompt && promptView(query),
  );
  const shot = turn.screenshot && screenshot(turn.screenshot, title, turn.label, query.store);
  return element("section", { class: "card turn" }, heading, element("div", { class: "body" }, shot, texts));
}

function infoView(pairs) {
  const entries = pairs.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  return [element("h4", {}, "Info"), element("dl", { class: "info" }, entries)];
}

function promptView(query) {
  const details = element("details", {}, element("summary", { "data-key": `prompt ${query.turn}` }, "Prompt"));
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
          images.map((digest) => promptImage(digest, `Turn ${query.turn}`, query.store)),
        ]),
      );
    } catch (error) {
      fill(content, element("p", { class: "bad" }, error.message));
    }
  });
  return details;
}
