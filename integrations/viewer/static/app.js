// Keeps the page in step with its address, and with the files of a run that is under way.

import { showCurves } from "./curves.js";
import { byId, fill } from "./dom.js";
import { showEpisodes } from "./list.js";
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
  const { tab } = state();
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
  const awaited = overview.awaited.join(", ");
  const waiting = awaited && `Waiting for ${awaited}, where there is no run yet.`;
  await whenChanged("awaited", waiting, () => fill(byId("awaited"), waiting));
  if (shown === "curves") await showCurves(overview);
  if (shown === "episodes") await showEpisodes(overview);
}

// One at a time, so that a slow answer never overwrites a later one.
function refresh() {
  queue = queue.then(update).then(
    () => showProblem(),
    (error) => showProblem(error),
  );
  return queue;
}

function showProblem(error) {
  fill(byId("problem"), error?.message);
  // Another viewer has this port now, and the page must not pass for its run.
  if (!error || error.status) document.body.classList.toggle("refused", error?.status === 403);
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

addEventListener("hashchange", refresh);
for (const tab of ["curves", "episodes"]) {
  // The curves change the address without an event.
  byId(`to-${tab}`).addEventListener("click", ({ target }) => (target.href = link({ tab })));
}
poll();
