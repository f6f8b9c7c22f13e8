// All the charts of a page, and the settings that they share.

import { arrange, Card } from "./card.js";
import { part } from "./parts.js";

const WINDOWS = [1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000];

// `log` and `wide` list the titles of charts, and `hide` lists entries of legends.
const DEFAULT_VIEW = { smooth: 1, x: "", zoom: null, log: [], wide: [], hide: [] };

export class Board {
  view = DEFAULT_VIEW;
  axis; // the name of the x axis in use
  #onChange;
  #grids = new Map(); // for each element that holds charts, its cards by title
  #tools = [];

  // `onChange` gets the view after a reader changed it, and `onPick` a line and a point's index.
  constructor({ onChange = () => {}, onPick = () => {} } = {}) {
    this.#onChange = onChange;
    this.onPick = onPick;
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.setView(this.view));
    addEventListener("beforeprint", () => this.#cards().forEach((card) => card.drawIfStale()));
    addEventListener("keydown", ({ key, target }) => {
      if (key === "Escape" && target.closest(".chart, .chart-tools")) this.change({ zoom: null });
    });
  }

  // Shows these charts in an element, and returns their elements. Those it had before are kept.
  show(grid, charts, view = this.view) {
    const before = this.#grids.get(grid) ?? new Map();
    const cards = new Map(charts.map((chart) => [chart.title, before.get(chart.title) ?? new Card(this, chart)]));
    for (const [title, card] of before) if (!cards.has(title)) card.remove();
    for (const chart of charts) cards.get(chart.title).chart = chart;
    this.#grids.set(grid, cards);
    const nodes = [...cards.values()].map((card) => card.node);
    arrange(grid, nodes);
    this.setView(view);
    return nodes;
  }

  setView(view) {
    this.view = view;
    const axes = [...new Set(this.#cards().flatMap((card) => card.axes))];
    this.axis = axes.includes(view.x) ? view.x : axes[0];
    for (const update of this.#tools) update(axes);
    for (const card of this.#cards()) card.update();
  }

  change(changes) {
    this.setView({ ...this.view, ...changes });
    this.#onChange(this.view);
  }

  toggle(setting, name) {
    const names = this.view[setting];
    this.change({ [setting]: names.includes(name) ? names.filter((other) => other !== name) : [...names, name] });
  }

  addTools(bar) {
    const slider = part("input", { name: "smooth", type: "range", min: 0, max: WINDOWS.length - 1 });
    const amount = part("output", {});
    const menu = part("select", { name: "x" });
    const axisLabel = part("label", {}, "X axis", menu);
    const reset = part("button", { name: "unzoom", onclick: () => this.change({ zoom: null }) });
    slider.oninput = () => this.change({ smooth: WINDOWS[slider.value] });
    menu.onchange = () => this.change({ x: menu.value, zoom: null });
    bar.append(part("label", {}, "Smoothing", slider, amount), axisLabel, reset);
    this.#tools.push((axes) => {
      const { smooth, zoom } = this.view;
      slider.value = WINDOWS.findLastIndex((size) => size <= smooth);
      amount.value = slider.ariaValueText = smooth > 1 && axes.length ? `${smooth} ${axes[0].replace(/s$/, "")}s` : "off";
      const offered = [...menu.options].map((option) => option.value);
      // Only if they changed: new options would close a menu that is open.
      if (String(offered) !== String(axes)) menu.replaceChildren(...axes.map((axis) => new Option(axis, axis)));
      menu.value = this.axis;
      axisLabel.hidden = axes.length < 2;
      reset.textContent = zoom ? "Reset zoom" : "Drag across a chart to zoom";
      reset.ariaDisabled = !zoom;
    });
  }

  #cards() {
    return [...this.#grids.values()].flatMap((cards) => [...cards.values()]);
  }
}

// Draws what the macros `chart_tools` and `chart_grid` have put into a report.
export function drawEmbeddedCharts() {
  const board = new Board();
  for (const bar of document.querySelectorAll(".chart-tools")) board.addTools(bar);
  for (const grid of document.querySelectorAll(".charts")) {
    const charts = [...grid.querySelectorAll("script")].map((data) => JSON.parse(data.textContent));
    grid.replaceChildren();
    board.show(grid, charts);
  }
}
