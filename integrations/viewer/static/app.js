// Keeps the page in step with its address, and with the files of a run that is under way.

import { byId, element, fill } from "./dom.js";
import { episodeView } from "./episode.js";
import { showList, watchFilters } from "./list.js";
import { get, link, state, withToken } from "./state.js";

const POLL_MILLISECONDS = 2000;
const drawn = {}; // for each part of the page, what it was last drawn from
let queue = Promise.resolve();

async function whenChanged(part, inputs, draw) {
  const key = JSON.stringify(inputs);
  if (drawn[part] === key) return;
  await draw();
  drawn[part] = key;
}

async function update() {
  const overview = await get("overview");
  const { tab, episode, ...filters } = state();
  const has = { curves: overview.has_curves, episodes: overview.stores.length > 0 };
  const shown = has[tab] ? tab : Object.keys(has).find((name) => has[name]);
  document.title = `${overview.name} · EnvHub`;
  await whenChanged("name", overview.name, () => fill(byId("name"), overview.name));
  for (const name of Object.keys(has)) {
    Object.assign(byId(`to-${name}`), { hidden: !has[name], href: link({ tab: name }) });
    byId(`to-${name}`).classList.toggle("current", name === shown);
    byId(name).hidden = name !== shown;
  }
  Object.assign(byId("to-report"), { hidden: !overview.has_report, href: withToken("report.html") });
  byId("waiting").hidden = Boolean(shown);
  if (shown === "curves") await whenChanged("curves", overview.changes, showCurves);
  if (shown === "episodes") {
    const draw = () => showList(overview.stores, filters, episode);
    await whenChanged("list", [overview.changes, filters, episode], draw);
    await whenChanged("episode", [filters.store, episode], () => showEpisode(filters.store, episode));
  }
}

async function showCurves() {
  const charts = Object.entries(await get("curves")).map(([title, markup]) => {
    // The server draws charts, as it does for reports, and escapes their names.
    const chart = new DOMParser().parseFromString(markup, "text/html").body.firstChild;
    chart.dataset.title = title.toLowerCase();
    return chart;
  });
  fill(byId("charts"), charts);
  findMetric();
}

function findMetric() {
  const wanted = byId("metric").value.trim().toLowerCase();
  for (const chart of byId("charts").children) chart.hidden = !chart.dataset.title.includes(wanted);
}

async function showEpisode(store, episode) {
  const query = { store, episode };
  const view = episode
    ? episodeView(...(await Promise.all([get("episode", query), get("group", query)])), store)
    : element("p", { class: "empty" }, "Choose an episode.");
  fill(byId("episode"), view);
  byId("episode").scrollTop = 0;
}

// One at a time, so that a slow answer never overwrites a later one.
function refresh() {
  queue = queue.then(update).then(
    () => fill(byId("problem")),
    (error) => fill(byId("problem"), error.message),
  );
  return queue;
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

addEventListener("hashchange", refresh);
byId("metric").addEventListener("input", findMetric);
watchFilters();
poll();
