// What is shown lives in the address, so that reloading, going back and bookmarks all work.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (changes) => `#${encoded({ ...state(), ...changes })}`;

const token = new URLSearchParams(location.search).get("token");

export const withToken = (path, query = {}) => `${path}?${encoded({ ...query, token })}`;

export const address = (route, query) => withToken(`api/${route}`, query);

export async function get(route, query) {
  const response = await fetch(address(route, query)).catch(() => {
    throw new Error("The viewer has stopped. Start it again, and open the address that it prints.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function encoded(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
}
