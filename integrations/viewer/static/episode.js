// The open episode: its facts, its group's tree, and each turn.

import { badge, byId, element, figure, refiller } from "./dom.js";
import { closeIfGone } from "./screens.js";
import { asAnswer, get, link, state } from "./state.js";
import { text, wholeTextsSwitch } from "./texts.js";
import { treeView } from "./tree.js";
import { turnView } from "./turn.js";

const pane = byId("episode");
const refill = refiller(pane);
let loaded = {}; // the latest answers, with the episode and the state of the files that they are for

export async function showEpisode(changes) {
  const { store, episode: id } = state();
  const isOther = store !== loaded.store || id !== loaded.id;
  if (isOther || changes !== loaded.changes || loaded.episode?.mayPass || loaded.group?.mayPass) {
    const ask = (route) => get(route, { store, episode: id }).catch(asAnswer);
    const [episode, group] = id ? await Promise.all([ask("episode"), ask("group")]) : [];
    loaded = { store, id, changes, episode, group };
  } else if (loaded.address === location.hash) return;
  loaded.address = location.hash;
  const { episode, group } = loaded;
  const message = episode ? episode.problem : "Choose an episode.";
  refill(message ? [[message, () => element("p", { class: "empty" }, message)]] : parts(episode, group, store));
  if (isOther) pane.scrollTop = 0;
  closeIfGone();
}

// Each part is drawn again only if its inputs change, so what the reader has opened stays open.
function parts({ turns, ...episode }, group, store) {
  const { id, phase, iteration, task, seed, traceback, submission, last_observation } = episode;
  const identity = [store, id, phase, iteration, task, seed];
  const card = (title, content) =>
    content && [[identity, title, content], () => element("section", { class: "card" }, text(title, content))];
  const { replaced_by: successor, problem } = group;
  return [
    [[identity, episode], () => summary(episode)],
    successor && [[successor, location.hash], () => replacedNotice(successor)],
    problem && [problem, () => element("p", { class: "notice" }, `Its group can't be shown. ${problem}`)],
    group.size > 1 && [[group, location.hash], () => treeView(group, id)],
    card("Traceback", traceback),
    ...turns.map((turn, index) => {
      const query = { store, episode: id, turn: index + 1 };
      return [[identity, index, turn], () => turnView(turn, query)];
    }),
    card("Last observation", last_observation),
    card("Submission", submission),
  ];
}

function summary(episode) {
  const { word, kind, seats } = episode.result;
  const scores = seats.length ? seats : [["score", episode.score]];
  const place = `#${episode.id} · ${episode.phase}, iteration ${episode.iteration} · ${episode.env}`;
  const heading = element(
    "div",
    { class: "heading" },
    element("h2", {}, episode.task || "Episode"),
    badge(word, kind),
    scores.map(([name, score]) => badge(`${name}${seats.length ? ":" : ""} ${figure(score)}`)),
    episode.termination !== word && badge(episode.termination.replace("_", " ")),
    episode.task_type && badge(episode.task_type),
    episode.look_ahead && badge(`look-ahead by ${episode.look_ahead}`, "mixed"),
  );
  return element(
    "div",
    {},
    heading,
    element("div", { class: "place" }, element("small", {}, place), wholeTextsSwitch(pane)),
    episode.instruction && text("", episode.instruction, { kind: "instruction" }),
    episode.error && text("", episode.error, { kind: "instruction bad" }),
  );
}

function replacedNotice(id) {
  const anchor = element("a", { href: link({ episode: id }), "data-key": "successor" }, `#${id}`);
  return element("p", { class: "notice" }, "After a fault, this was played again as ", anchor, ", which counts instead.");
}
