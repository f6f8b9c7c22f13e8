// The boxes above the list. They change the address, and always show what it says.

import { byId, element, fill } from "./dom.js";
import { FILTERS, go, state } from "./state.js";

const fields = byId("filters").elements;
const choices = { store: [], outcome: ["", "success", "failure", "fault", "replayed"], phase: [""] };
const NAMES = { "": "any", replayed: "played again" };
let typedInto = null; // the address that typing last led to, until the box is left

export function showFilters({ stores, store_noun = "Checkpoint" }, phases = {}) {
  choices.store = stores;
  choices.phase = ["", ...Object.keys(phases)];
  const { phase } = state();
  const last = Object.hasOwn(phases, phase) ? phases[phase] : Math.max(0, ...Object.values(phases));
  fields.iteration.placeholder = `0 to ${last}`;
  byId("stores").firstChild.textContent = store_noun;
  followAddress();
}

function followAddress() {
  const wanted = state();
  for (const name of FILTERS) {
    const value = wanted[name] || (choices[name]?.[0] ?? "");
    if (choices[name]) offer(fields[name], [...new Set([...choices[name], value])]);
    // The cursor stays in a box that is being typed in, since that already has the value.
    if (fields[name].value !== value) fields[name].value = value;
  }
  byId("stores").hidden = fields.store.length < 2;
}

// Only if they changed: new options would close a menu that is open.
function offer(select, values) {
  if (select.dataset.options === JSON.stringify(values)) return;
  select.dataset.options = JSON.stringify(values);
  const named = (value) => (select.name !== "store" && Object.hasOwn(NAMES, value) ? NAMES[value] : value);
  fill(select, values.map((value) => element("option", { value }, named(value))));
}

// Each choice is a step for Back, and so is all that is typed in one go.
function choose({ name, value }, isTyped) {
  const otherStore = name === "store" && { episode: "" };
  const replace = isTyped && typedInto === location.hash;
  go({ tab: "episodes", [name]: value, page: "", ...otherStore }, { replace });
  typedInto = isTyped ? location.hash : null;
}

for (const field of fields) {
  const isTyped = field.tagName === "INPUT";
  field.addEventListener(isTyped ? "input" : "change", () => choose(field, isTyped));
}

byId("filters").addEventListener("focusout", ({ target }) => {
  typedInto = null;
  if (target.validity.badInput) target.value = "";
});

addEventListener("hashchange", followAddress);
