// What is shown lives in the address, so that reloading, going back and bookmarks all work.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (changes) => `#${encoded({ ...state(), ...changes })}`;

// The list's filters. Other parts of the page keep keys of their own in the address.
export const FILTERS = ["store", "task", "outcome", "phase", "iteration"];

export function episodesLink(view) {
  const cleared = [...FILTERS, "page", "episode"].map((name) => [name, ""]);
  return link({ tab: "episodes", ...Object.fromEntries(cleared), ...view });
}

export const go = (changes, { replace = false } = {}) => location[replace ? "replace" : "assign"](link(changes));

const token = new URLSearchParams(location.search).get("token");

export const withToken = (path, query = {}) => `${path}?${encoded({ ...query, token })}`;

export const address = (route, query) => withToken(`api/${route}`, query);

export async function get(route, query) {
  const response = await fetch(address(route, query)).catch(() => {
    throw new Error("The viewer has stopped. Start it again, and open the address that it prints.");
  });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

// What a part of the page shows as its own content, such as that an episode does not exist.
export function asAnswer(error) {
  if (!error.status || error.status === 403) throw error;
  const problem = `${error.message.replace(/^there\b/, "There").replace(/\.$/, "")}.`;
  return { problem, mayPass: error.status >= 500 };
}

function encoded(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0)).toString();
}
