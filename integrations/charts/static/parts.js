// Elements and colors. Strings only ever become text nodes, so markup in a name stays text.

const COLORS = 10; // as many as charts.css names

export function part(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const lineColor = (number) => themeColor(`line-${number % COLORS}`);

// Once the colors run out, they come again with dashes.
export const lineDash = (number) => [[], [6, 3], [2, 3]][Math.floor(number / COLORS) % 3];

export function swatch(number) {
  const node = part("i", { className: `swatch ${number >= COLORS ? "dashed" : ""}` });
  node.style.color = `var(--line-${number % COLORS})`;
  return node;
}
