// The curves' tab: the charts, the search among them, and why a run has stalled.

import { Board } from "./charts.js";
import { button, byId, element, fill, refiller } from "./dom.js";
import { episodesLink, get, link, state } from "./state.js";

const HEADINGS = {
  "not finite": "Divergence",
  faults: "Faults",
  "all fail": "Too few successes",
  "all succeed": "Too few failures",
  "equal rewards": "Equal rewards",
  filtered: "All filtered out",
  "cut off": "Replies cut off",
  invalid: "Invalid actions",
  repetition: "Repetition",
  entropy: "Entropy collapsed",
};

const search = byId("metric");
const board = new Board({ onChange: keep, onPick: openEpisodes });
const refillNotices = refiller(byId("notices"));
const opened = new Map(); // for each run, whether the reader left its notice open
let content = { charts: [], notices: [] };
let loaded; // the state of the files, and the query, that the content is for
let drawn; // that, and the address

board.addTools(byId("curve-tools"));
search.addEventListener("input", () => find(search.value));

export async function showCurves({ changes, runs }) {
  // Of lines that were thinned, the server has more points for the part that is zoomed into.
  const { zoom } = viewInAddress();
  const isThinned = content.charts.some(({ series }) => series.some((line) => line.stretches));
  const query = zoom && isThinned ? { axis: board.axis, low: zoom[0], high: zoom[1] } : {};
  const wanted = JSON.stringify([changes, query]);
  if (loaded !== wanted) {
    content = await get("curves", query);
    loaded = wanted;
  }
  if (drawn === loaded + location.hash) return;
  drawn = loaded + location.hash;
  board.show(byId("charts"), content.charts, viewInAddress());
  refillNotices(content.notices.map((notice) => [[notice, runs.length], () => noticeView(notice, runs.length > 1)]));
  search.value = state().metric ?? "";
  filterCharts();
}

function openEpisodes({ source, x }, index) {
  location.hash = episodesLink({ ...source, iteration: x.iteration[index] });
}

function viewInAddress() {
  const { smooth, x = "", zoom = "", ...others } = state();
  const range = zoom.split("_").map(Number);
  const names = (key) => [key, others[key]?.split("\n") ?? []];
  return {
    smooth: Math.round(smooth) || 1,
    x,
    zoom: range.length === 2 && range.every(Number.isFinite) && range[0] < range[1] ? range : null,
    ...Object.fromEntries(["log", "wide", "hide"].map(names)),
  };
}

function keep({ smooth, x, zoom, log, wide, hide }) {
  const lists = { log: log.join("\n"), wide: wide.join("\n"), hide: hide.join("\n") };
  remember({ smooth: smooth > 1 ? smooth : "", x, zoom: zoom?.join("_"), ...lists });
}

// Without an entry in the history: Back should leave the curves, and not undo each drag.
function remember(changes) {
  history.replaceState(null, "", link(changes));
  drawn = loaded + location.hash;
}

function find(text) {
  search.value = text;
  remember({ metric: text });
  filterCharts();
}

// A chart is found by any part of its title, or of the full name of one of its metrics.
function filterCharts() {
  const wanted = search.value.trim().toLowerCase();
  const fits = ({ title, series }) =>
    [title, ...series.flatMap(({ name }) => (name.endsWith(`/${title}`) ? name : []))].some((name) =>
      name.toLowerCase().includes(wanted),
    );
  const found = content.charts.map(fits);
  for (const [index, chart] of [...byId("charts").children].entries()) chart.hidden = !found[index];
  const none = found.length ? `No metric's name contains “${search.value.trim()}”.` : "No metric has been logged yet.";
  fill(byId("no-metric"), !found.includes(true) && none);
}

function noticeView({ run, stalls, problem, failure, has_episodes }, isOneOfMany) {
  const isSolved = !problem && !failure && stalls.every(({ cause }) => cause === "all succeed");
  const standing = !stalls.length ? "can't be read" : isSolved ? "has little left to learn" : "has stalled";
  const verdict = failure ? "failed" : standing;
  const causes = stalls.map(({ cause }) => HEADINGS[cause].toLowerCase()).join(", ");
  const summary = element(
    "summary",
    { "data-key": `notice ${run}` },
    element("b", {}, `${isOneOfMany ? run : "This run"} ${verdict}`),
    causes && `: ${causes}`,
  );
  const details = element(
    "details",
    { class: `card stalls ${isSolved ? "solved" : ""}` },
    summary,
    failure && element("p", {}, failure),
    problem && element("p", {}, problem),
    stalls.map((stall) => stallView(stall, run, has_episodes)),
  );
  details.open = opened.get(run) ?? content.notices.length === 1;
  summary.addEventListener("click", () => opened.set(run, !details.open));
  return details;
}

function stallView({ cause, metric, iteration, finding, advice, groups }, run, hasEpisodes) {
  const key = (name) => ({ "data-key": `${run} ${cause} ${name}` });
  const chart = button(key("chart"), () => find(metric), metric);
  const toEpisodes = (place, text, index) => {
    const href = () => episodesLink({ store: run, phase: "train", iteration: place.iteration, episode: place.episode });
    const anchor = element("a", { href: href(), ...key(index) }, text);
    anchor.addEventListener("click", () => (anchor.href = href())); // the view may have changed
    return anchor;
  };
  const links = groups.map((group, index) => toEpisodes(group, `${group.task || "a task"} · iteration ${group.iteration}`, index));
  const otherwise = hasEpisodes && toEpisodes({ iteration }, `the episodes of iteration ${iteration}`, 0);
  return element(
    "div",
    { class: "stall" },
    element("b", {}, HEADINGS[cause]),
    element("p", {}, finding, " ", element("span", {}, advice)),
    element("p", { class: "evidence" }, "Chart", chart, links.length ? ["Groups", links] : otherwise),
  );
}
