// What is shown lives in the address, so that reloading, going back and bookmarks all work.

export const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const link = (changes) => `#${encoded({ ...state(), ...changes })}`;

export const address = (route, query = {}) => `api/${route}?${encoded(query)}`;

export async function get(route, query) {
  const response = await fetch(address(route, query)).catch(() => {
    throw new Error("The viewer has stopped. This page goes on when it is started again.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function encoded(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
}
