// The episodes' tab: a page of the episodes that pass the filters, beside the one that is open.

import { byId, counted, element, figure, fill, refiller } from "./dom.js";
import { showEpisode } from "./episode.js";
import { showFilters } from "./filters.js";
import { FILTERS, asAnswer, episodesLink, get, go, link, state } from "./state.js";

const rows = byId("rows");
const refill = refiller(rows);
let listed = {}; // the latest answer, with the query and the state of the files that it is for
let drawn = null;

export async function showEpisodes(overview) {
  const { lacks_report, runs } = overview;
  const subject = runs.length > 1 ? `The episodes of ${lacks_report.join(", ")}` : "These episodes";
  const text = `${subject} have no report. Their evaluation is under way, or it failed.`;
  if (byId("no-report").textContent !== text) byId("no-report").textContent = text;
  byId("no-report").hidden = !lacks_report.length;
  await showList(overview);
  await showEpisode(overview.changes);
}

function currentQuery() {
  const wanted = state();
  return Object.fromEntries([...FILTERS, "page"].map((name) => [name, wanted[name] || undefined]));
}

async function showList(overview) {
  const query = currentQuery();
  const isSameView = JSON.stringify(query) === JSON.stringify(listed.query);
  // New episodes push the others down. The list then turns to the page of the keyboard's row.
  const held = isSameView ? rows.querySelector(".row:focus-visible") : null;
  if (!isSameView || overview.changes !== listed.changes || listed.mayPass) {
    const answer = await get("episodes", { ...query, around: held?.dataset.key }).catch(asAnswer);
    if (JSON.stringify(query) !== JSON.stringify(currentQuery())) return; // another update is waiting
    if (held && answer.page && answer.page !== listed.page) go({ page: answer.page }, { replace: true });
    listed = { ...answer, query: currentQuery(), changes: overview.changes };
  }
  const inputs = JSON.stringify([listed, location.hash]);
  if (inputs === drawn) return;
  drawn = inputs;
  showFilters(overview, listed.phases);
  const wasCurrent = rows.querySelector(".current")?.dataset.key;
  showRows(listed);
  showPages(listed);
  if (!isSameView) rows.scrollTop = 0;
  const current = rows.querySelector(".current");
  if (current?.dataset.key !== wasCurrent) current?.scrollIntoView({ block: "nearest" });
  if (held && !held.isConnected) rows.querySelector(".row:focus")?.scrollIntoView({ block: "nearest" });
}

function showRows({ episodes = [], problem, query }) {
  const chosen = state().episode;
  const parts = episodes.map((episode) => {
    const href = link({ tab: "episodes", episode: episode.id });
    const isCurrent = String(episode.id) === chosen;
    return [[episode, href, isCurrent], () => row(episode, href, isCurrent)];
  });
  refill(parts.length ? parts : [[[problem, location.hash], () => nothing(problem, query)]]);
  makeTabStop(rows.querySelector(".row:focus") ?? rows.querySelector(".current") ?? rows.querySelector(".row"));
}

function nothing(problem, { store, ...filters }) {
  const isFiltered = Object.values(filters).some(Boolean);
  const clear = element("a", { href: episodesLink({ store }), "data-key": "clear" }, "Clear the filters");
  const message = problem ?? (isFiltered ? "No episode fits." : "There are no episodes yet.");
  return element("p", { class: "empty" }, message, isFiltered && clear);
}

function row({ id, task, phase, iteration, steps, score, result }, href, isCurrent) {
  const scores = result.seats.map(([, points]) => figure(points)).join(" : ") || figure(score);
  return element(
    "a",
    { href, class: `row ${isCurrent ? "current" : ""}`, "data-key": id, "aria-current": isCurrent },
    element("b", { title: task }, task || "–"),
    element("span", { class: result.kind, title: result.word }, result.word),
    element("small", {}, `#${id} · ${phase} ${iteration} · ${counted(steps, "step")}`),
    element("small", {}, `score ${scores}`),
  );
}

function showPages({ total = 0, replayed, page = 1, pages = 1, query }) {
  const to = (text, number) => {
    const target = number >= 1 && number <= pages ? { href: link({ page: number }) } : { tabindex: -1 };
    return element("a", { ...target, "data-key": text }, text);
  };
  const place = element("span", {}, `${counted(total, "episode")} · page ${page} of ${pages}`);
  fill(byId("pages"), to("‹ Newer", page - 1), place, to("Older ›", page + 1));
  byId("replayed").hidden = !replayed || query.outcome === "replayed";
  const attributes = { href: link({ outcome: "replayed", page: "" }), "data-key": "replayed" };
  fill(byId("replayed"), "Not counted: ", element("a", attributes, `${replayed} played again after a fault`));
}

// Tab stops at one row, so that it takes few keys to reach the episode. The arrows reach the others.
function makeTabStop(stop) {
  for (const other of rows.querySelectorAll(".row")) other.tabIndex = other === stop ? 0 : -1;
}

rows.addEventListener("focusin", ({ target }) => target.matches(".row") && makeTabStop(target));

rows.addEventListener("keydown", (event) => {
  const { previousElementSibling: ArrowUp, nextElementSibling: ArrowDown } = event.target;
  const next = { ArrowUp, ArrowDown, Home: rows.firstChild, End: rows.lastChild }[event.key];
  if (!next || event.altKey || event.metaKey || !event.target.matches(".row")) return;
  event.preventDefault();
  next.focus();
});
