// The values at the point that a reader has chosen, with the pointer or with the arrow keys.

import { part, swatch } from "./parts.js";
import { exactText, nearestIndex, shortText } from "./values.js";

const MAX_ROWS = 10;
const REACH_PIXELS = 30;

export class Readout {
  #host;
  #onPick;
  #plot;
  #axis;
  #point;
  #dot = part("div", { className: "dot", hidden: true });
  #rule = part("div", { className: "rule", hidden: true });
  #tip = part("div", { className: "tip", hidden: true, role: "status" });

  // `onPick` gets a line and the index of its point. Only lines with a `source` can be picked.
  constructor(host, onPick) {
    this.#host = host;
    this.#onPick = onPick;
    host.append(this.#tip);
    host.addEventListener("keydown", (event) => this.#onKey(event));
    host.addEventListener("focus", () => host.matches(":focus-visible") && this.#show(this.#point ?? this.#start()));
    host.addEventListener("blur", () => this.#show());
    host.addEventListener("mouseleave", () => this.#show());
  }

  // Reads from a new plot. The chosen point stays, so that a live update disturbs no reader.
  attach(plot, axis) {
    const before = this.#point;
    this.#plot = plot;
    this.#axis = axis;
    const { over } = plot.u;
    const near = (event) => {
      const { left, top } = over.getBoundingClientRect();
      return plot.pointNear(event.clientX - left, event.clientY - top);
    };
    over.append(this.#rule, this.#dot);
    over.addEventListener("mousemove", (event) => this.#show(event.buttons ? undefined : near(event)));
    over.addEventListener("click", (event) => this.#pick(near(event)));
    const line = before && plot.lines.find(({ name }) => name === before.line.name);
    // uPlot sets its scales in a microtask.
    queueMicrotask(() => this.#show(line && this.#plot.pointOn(line, before.line.xs[before.index])));
  }

  #start() {
    const ends = this.#plot?.lines.map((line) => this.#plot.pointOn(line, this.#plot.range[1]));
    return ends?.find(Boolean);
  }

  #onKey(event) {
    const point = this.#point ?? this.#start();
    if (!point || event.altKey || event.ctrlKey || event.metaKey) return;
    const { line, index } = point;
    const { lines, range } = this.#plot;
    const along = (by) => (this.#plot.isInView(line.xs[index + by]) ? { line, index: index + by } : point);
    const across = (by) => this.#plot.pointOn(lines.at((lines.indexOf(line) + by) % lines.length), line.xs[index]);
    const moves = {
      ArrowLeft: () => along(-1),
      ArrowRight: () => along(1),
      ArrowUp: () => across(-1),
      ArrowDown: () => across(1),
      Home: () => this.#plot.pointOn(line, range[0]),
      End: () => this.#plot.pointOn(line, range[1]),
    };
    if (event.key === "Enter") this.#pick({ line, index });
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    this.#show(moves[event.key]() ?? point);
  }

  #canPick(point) {
    return Boolean(point?.line.source) && (point.distance ?? 0) <= REACH_PIXELS;
  }

  #pick(point) {
    if (this.#canPick(point)) this.#onPick(point.line, point.index);
  }

  #show(point) {
    this.#point = point;
    this.#dot.hidden = this.#rule.hidden = this.#tip.hidden = !point;
    this.#host.classList.toggle("can-pick", this.#canPick(point));
    if (!point) return;
    const { left, top } = this.#plot.position(point.line, point.index);
    this.#rule.style.left = this.#dot.style.left = `${left}px`;
    this.#dot.style.top = `${top}px`;
    this.#dot.replaceChildren(swatch(point.line.color));
    const hint = this.#canPick(point) && part("small", {}, "Click or press Enter for its episodes");
    this.#tip.replaceChildren(...[this.#heading(point), ...this.#rows(point), hint].filter(Boolean));
    this.#placeTip(left + this.#plot.u.over.offsetLeft);
  }

  #heading({ line, index }) {
    const axes = new Set([Object.keys(line.x)[0], this.#axis]);
    const places = [...axes].map((axis) => `${axis} ${exactText(line.x[axis][index])}`);
    return part("b", {}, this.#plot.labels[line.xs[index]] ?? places.join(" · "));
  }

  // The chosen line and the others that have a point at the same x, the highest first.
  #rows(chosen) {
    const x = chosen.line.xs[chosen.index];
    const others = this.#plot.lines
      .map((line) => ({ line, index: nearestIndex(line.xs, x) }))
      .filter(({ line, index }) => line !== chosen.line && line.xs[index] === x);
    const points = [chosen, ...others.slice(0, MAX_ROWS - 1)];
    points.sort((a, b) => b.line.drawn[b.index] - a.line.drawn[a.index] || 0);
    const left = others.length + 1 - points.length;
    const rows = points.map((point) => tipRow(point, point === chosen));
    return [...rows, left > 0 && part("small", {}, `and ${left} more`)];
  }

  // Below the plot, so that it hides no line, or above if the window ends there.
  #placeTip(left) {
    const { offsetWidth: width, offsetHeight: height, style } = this.#tip;
    const { clientWidth, clientHeight } = document.documentElement;
    const box = this.#host.getBoundingClientRect();
    const centered = Math.min(box.left + left - width / 2, clientWidth - width - 24);
    style.left = `${Math.max(centered, 4) - box.left}px`;
    style.top = `${box.bottom + height < clientHeight ? box.height : -height}px`;
  }
}

function tipRow({ line, index }, isChosen) {
  const remarks = [
    line.drawn !== line.y && `smoothed ${shortText(line.drawn[index])}`,
    line.rawBand?.[index].map((end) => shortText(end)).join(" to "),
  ];
  return part(
    "p",
    { className: isChosen ? "chosen" : "" },
    swatch(line.color),
    part("span", {}, line.name),
    part("data", {}, exactText(line.y[index])),
    part("small", {}, remarks.filter(Boolean).join(", ")),
  );
}
