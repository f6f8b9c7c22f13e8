// The filters, and a page of the episodes that pass them.

import { byId, element, figure, fill, outcomeOf } from "./dom.js";
import { get, link } from "./state.js";

const fields = Object.fromEntries(
  [...byId("filters").querySelectorAll("[name]")].map((field) => [field.name, field]),
);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function watchFilters() {
  for (const [name, field] of Object.entries(fields)) {
    field.addEventListener(field.tagName === "SELECT" ? "change" : "input", () => {
      const otherStore = name === "store" && { episode: "" };
      location.replace(link({ tab: "episodes", [name]: field.value, page: "", ...otherStore }));
    });
  }
}

export async function showList(stores, filters, chosen) {
  const { episodes, phases, total, page, pages } = await get("episodes", filters);
  byId("stores").hidden = stores.length < 2;
  offer(fields.store, stores.map((name) => [name, name]));
  offer(fields.phase, [["", "any"], ...Object.keys(phases).map((name) => [name, name])]);
  const last = Math.max(0, ...Object.values(phases));
  fields.iteration.placeholder = `0 to ${last}`;
  for (const [name, field] of Object.entries(fields)) {
    const isBeingTyped = field === document.activeElement && field.tagName === "INPUT";
    if (!isBeingTyped) field.value = filters[name] ?? (name === "store" ? stores[0] : "");
  }
  const none = element("p", { class: "empty" }, "No episode fits.");
  fill(byId("rows"), total ? episodes.map((episode) => row(episode, chosen)) : none);
  if (byId("rows").dataset.filters !== JSON.stringify(filters)) byId("rows").scrollTop = 0;
  byId("rows").dataset.filters = JSON.stringify(filters);
  const to = (text, number) =>
    element("a", number >= 1 && number <= pages ? { href: link({ page: number }) } : {}, text);
  const place = element("span", {}, `${counted(total, "episode")} · page ${page} of ${pages}`);
  fill(byId("pages"), to("‹ Newer", page - 1), place, to("Older ›", page + 1));
}

// Only if they changed: new options would close a menu that is open.
function offer(select, options) {
  if (select.dataset.options === JSON.stringify(options)) return;
  select.dataset.options = JSON.stringify(options);
  fill(select, options.map(([value, text]) => element("option", { value }, text)));
}

function row(episode, chosen) {
  const { word, kind } = outcomeOf(episode);
  const href = link({ tab: "episodes", episode: episode.id });
  const facts = `#${episode.id} · ${episode.phase} ${episode.iteration} · ${counted(episode.steps, "step")}`;
  return element(
    "a",
    { href, class: `row ${String(episode.id) === chosen ? "current" : ""}` },
    element("b", { title: episode.task }, episode.task || "–"),
    element("span", { class: kind }, word),
    element("small", {}, facts),
    element("small", {}, `score ${figure(episode.score)}`),
  );
}
