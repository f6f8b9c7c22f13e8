// One chart: its title and buttons, its plot, and a legend with the latest values.

import { part, swatch } from "./parts.js";
import { Plot } from "./plot.js";
import { Readout } from "./readout.js";
import { exactText, shortText, smoothed } from "./values.js";

// The elements that can have the focus are made once, so an update never takes it from them.
export class Card {
  #board;
  #plot;
  #readout;
  #isNear = false; // to the visible part of the page. Other cards put off their drawing.
  #isStale = true;
  #isHeld = false; // by the mouse's button. A new plot would end the drag or the click.
  #entries = new Map();
  #host = part("div", { className: "plot", tabIndex: 0, role: "application" });
  #legend = part("div", { className: "legend" });
  #remarks = part("div", { className: "remarks" });
  #switches;

  constructor(board, chart) {
    this.#board = board;
    this.chart = chart;
    const button = (setting, title) => {
      const onclick = () => board.toggle(setting, chart.title);
      return part("button", { name: setting, title, onclick }, setting);
    };
    this.#switches = [button("log", "Use a logarithmic y axis"), button("wide", "Use the whole width")];
    const caption = part("figcaption", {}, part("b", {}, chart.title), this.#switches);
    this.node = part("figure", { className: "card chart" }, caption, this.#host, this.#legend, this.#remarks);
    this.#host.ariaLabel = `${chart.title}. The arrow keys read its values.`;
    this.#readout = new Readout(this.#host, board.onPick);
    this.#host.addEventListener("mousedown", ({ button }) => button === 0 && this.#holdUntilReleased());
    new ResizeObserver(() => this.#redraw()).observe(this.#host);
    const onScroll = (changes) => {
      this.#isNear = changes.at(-1).isIntersecting;
      if (this.#isNear) this.drawIfStale();
    };
    new IntersectionObserver(onScroll, { rootMargin: "300px" }).observe(this.#host);
  }

  get axes() {
    return this.chart.labels.length ? [] : this.chart.series.flatMap((line) => Object.keys(line.x));
  }

  update() {
    for (const button of this.#switches) button.ariaPressed = this.#is(button.name);
    this.node.classList.toggle("wide", this.#is("wide"));
    this.#updateLegend();
    this.#remarks.replaceChildren(...this.#remarksOnLines());
    this.#redraw();
  }

  drawIfStale() {
    if (!this.#isStale || this.#isHeld || !this.#host.clientWidth) return;
    this.#isStale = false;
    const { labels } = this.chart;
    const { zoom, smooth } = labels.length ? { zoom: null, smooth: 1 } : this.#board.view;
    const onZoom = labels.length ? null : (range) => range[0] < range[1] && this.#board.change({ zoom: range });
    const lines = this.#shown().map((line) => prepared(line, this.#axis(), smooth));
    this.#plot?.u.destroy();
    this.#plot = new Plot(this.#host, lines, { labels, isLog: this.#is("log"), zoom, onZoom });
    this.#readout.attach(this.#plot, this.#axis());
  }

  remove() {
    this.#plot?.u.destroy();
    this.node.remove();
  }

  #holdUntilReleased() {
    const release = () => {
      this.#isHeld = false;
      this.drawIfStale();
    };
    this.#isHeld = true;
    addEventListener("mouseup", () => setTimeout(release), { once: true }); // after the click
  }

  #redraw() {
    this.#isStale = true;
    if (this.#isNear) this.drawIfStale();
  }

  #is(setting) {
    return this.#board.view[setting].includes(this.chart.title);
  }

  #axis() {
    const { labels, series } = this.chart;
    return labels.length ? Object.keys(series[0].x)[0] : this.#board.axis;
  }

  #shown() {
    return this.chart.series.filter((line) => line.x[this.#axis()] && !this.#board.view.hide.includes(line.group));
  }

  #updateLegend() {
    const groups = Map.groupBy(this.chart.series, (line) => line.group);
    for (const [group, entry] of this.#entries) if (!groups.has(group)) entry.remove();
    for (const [group, lines] of groups) {
      const onclick = () => group && this.#board.toggle("hide", group);
      const entry = this.#entries.get(group) ?? part("button", { onclick, disabled: !group });
      this.#entries.set(group, entry);
      const latest = lines.length === 1 && !this.chart.labels.length && shortText(Number(lines[0].y.at(-1)));
      entry.replaceChildren(swatch(lines[0].color), part("span", {}, group, group && latest && " ", latest && part("data", {}, latest)));
      entry.ariaPressed = !this.#board.view.hide.includes(group);
      entry.title = group && `Hide or show ${group}`;
      entry.hidden = !group && !latest;
    }
    arrange(this.#legend, [...groups.keys()].map((group) => this.#entries.get(group)));
  }

  #isThinned({ x, stretches }) {
    const [low, high] = this.#board.view.zoom ?? [-Infinity, Infinity];
    const xs = x[this.#axis()];
    return stretches?.some(([, count], index) => count > 1 && xs[index - 1] >= low && xs[index] <= high);
  }

  #remarksOnLines() {
    const lines = this.#shown();
    const unplaced = this.chart.series.filter((line) => !line.x[this.#axis()]);
    const notes = [
      unplaced.length > 0 && `Lines with no count of ${this.#axis()} are left out.`,
      this.#is("log") && lines.some(({ y }) => y.some((value) => value <= 0)) && "Values of 0 or less are left out.",
      lines.some((line) => this.#isThinned(line)) && "This shows the lowest and highest point of each short stretch.",
    ];
    return [
      ...lines.map(divergenceOf).filter(Boolean).map((text) => part("p", { className: "diverged" }, text)),
      ...notes.filter(Boolean).map((text) => part("p", {}, text)),
    ];
  }
}

// Puts these children into a node, in order. Moving an element would take the focus from it.
export function arrange(parent, children) {
  const focused = document.activeElement;
  for (const [index, child] of children.entries()) {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function prepared(line, axis, window) {
  const y = line.y.map(Number);
  const [steps] = Object.values(line.x);
  const isDense = window > 1 && steps.some((step, index) => step - steps[index - 1] < window);
  const smooth = (values, stretches) => (isDense ? smoothed(steps, values, window, stretches) : values);
  const rawBand = line.band?.map((ends) => ends.map(Number));
  const [lows, highs] = [0, 1].map((end) => rawBand && smooth(rawBand.map((ends) => ends[end])));
  const band = lows?.map((low, index) => [low, highs[index]]);
  return { ...line, xs: line.x[axis], y, drawn: smooth(y, line.stretches), band, rawBand };
}

function divergenceOf({ name, x, y }) {
  const index = y.findIndex((value) => typeof value === "string");
  const [axis, places] = Object.entries(x)[0];
  return index >= 0 && `✕ ${name || "It"} is not finite, first at ${axis} ${exactText(places[index])}.`;
}
