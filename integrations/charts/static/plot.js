// The canvas of a chart: lines, bands and axes, drawn by uPlot.

import { lineColor, lineDash, themeColor } from "./parts.js";
import { nearestIndex, roundTicks, scaleFor, shortText } from "./values.js";

const FONT = "11px system-ui, sans-serif";
const Y_RANGE = [-0.04, 1.08];
const NOT_FINITE_PLACE = 1.04; // above all values

// Each of `lines` has its places `xs`, its values `y`, and the values `drawn` after smoothing.
export class Plot {
  constructor(host, lines, { labels, isLog, zoom, onZoom }) {
    this.lines = lines;
    this.labels = labels;
    this.range = zoom ?? fullRange(lines, labels.length > 0);
    this.scale = scaleFor(lines.flatMap((line) => this.#valuesInView(line)), isLog);
    const faint = lines.filter((line) => line.drawn !== line.y);
    const table = (line, values) => [line.xs, values.map(this.scale.place)];
    const tables = [...faint.map((line) => table(line, line.y)), ...lines.map((line) => table(line, line.drawn))];
    const options = {
      width: host.clientWidth,
      height: host.clientHeight,
      pxAlign: 0,
      padding: [4, 14, 0, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { x: Boolean(onZoom), dist: 6, setScale: false } },
      scales: { x: { time: false, range: () => this.range }, y: { range: () => Y_RANGE } },
      axes: [this.#xAxis(host.clientWidth), this.#yAxis()],
      series: [{}, ...faint.map(faintStyle), ...lines.map((line) => lineStyle(line, this.range))],
      hooks: {
        drawAxes: [(u) => lines.forEach((line) => this.#paint(u, line, labels.length ? errorBars : band))],
        draw: [(u) => lines.forEach((line) => this.#paint(u, line, crosses))],
        setSelect: [(u) => u.select.width && onZoom(selectedRange(u))],
      },
    };
    this.u = new uPlot(options, tables.length ? uPlot.join(tables) : [[]], host);
  }

  // Where a line's point is, in pixels from the corner of the plotted area.
  position(line, index) {
    const value = line.drawn[index];
    const place = Number.isFinite(value) ? (this.scale.place(value) ?? Y_RANGE[0]) : NOT_FINITE_PLACE;
    return { left: this.u.valToPos(line.xs[index], "x"), top: this.u.valToPos(place, "y") };
  }

  // The point of a line that is in view and nearest to this x, if there is one.
  pointOn(line, x) {
    const nearest = nearestIndex(line.xs, x);
    const index = [nearest, nearest - 1, nearest + 1].find((at) => this.isInView(line.xs[at]));
    return index === undefined ? undefined : { line, index };
  }

  // The point that a pointer means: of each line's point nearest in x, the nearest on the screen.
  pointNear(left, top) {
    const points = this.lines.flatMap((line) => this.pointOn(line, this.u.posToVal(left, "x")) ?? []);
    for (const point of points) {
      const at = this.position(point.line, point.index);
      point.distance = Math.hypot(at.left - left, at.top - top);
    }
    return points.sort((a, b) => a.distance - b.distance)[0];
  }

  isInView(x) {
    return x >= this.range[0] && x <= this.range[1];
  }

  #valuesInView({ xs, y, drawn, band }) {
    const inView = (values) => values.filter((_, index) => this.isInView(xs[index]));
    return [...inView(y), ...inView(drawn), ...inView(band ?? []).flat()];
  }

  #xAxis(width) {
    const axis = { font: FONT, stroke: themeColor("faint"), size: 22, gap: 6, ticks: { show: false }, grid: { show: false } };
    if (this.labels.length) {
      const shown = fittedLabels(this.labels, width);
      return { ...axis, splits: () => [...shown.keys()], values: () => [...shown.values()] };
    }
    const areWhole = this.lines.every((line) => line.xs.every(Number.isInteger));
    const ticks = roundTicks(...this.range, Math.max(width / 64, 2), areWhole ? 1 : 0);
    return { ...axis, splits: () => ticks, values: () => ticks.map((tick) => shortText(tick, 7)) };
  }

  #yAxis() {
    const { ticks, place } = this.scale;
    const texts = ticks.map((tick) => shortText(tick, 7));
    return {
      font: FONT,
      stroke: themeColor("faint"),
      size: 10 + 7 * Math.max(4, ...texts.map((text) => text.length)),
      ticks: { show: false },
      grid: { stroke: themeColor("rule"), width: 1 },
      splits: () => ticks.map(place),
      values: () => texts,
    };
  }

  // Runs a painter in the line's color, with functions that give places on the canvas.
  #paint(u, line, painter) {
    const { ctx, bbox } = u;
    const x = (index) => u.valToPos(line.xs[index], "x", true);
    const at = (place) => u.valToPos(place, "y", true);
    const y = (value) => at(this.scale.place(value) ?? Y_RANGE[0]);
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left - 5 * uPlot.pxRatio, bbox.top, bbox.width + 10 * uPlot.pxRatio, bbox.height);
    ctx.clip();
    ctx.beginPath();
    ctx.setLineDash([]);
    ctx.fillStyle = ctx.strokeStyle = lineColor(line.color);
    painter(ctx, line, { x, y, at });
    ctx.restore();
  }
}

function fullRange(lines, hasLabels) {
  const low = Math.min(...lines.map((line) => line.xs[0]));
  const high = Math.max(...lines.map((line) => line.xs.at(-1)));
  const margin = hasLabels || low === high ? 0.5 : 0;
  return lines.length ? [low - margin, high + margin] : [0, 1];
}

function selectedRange(u) {
  const { left, width } = u.select;
  return [left, left + width].map((position) => Number(u.posToVal(position, "x").toPrecision(8)));
}

function lineStyle({ color, xs }, [low, high]) {
  const stroke = lineColor(color);
  const inView = xs.filter((x) => x >= low && x <= high).length;
  const points = { show: inView <= 40, size: inView > 10 ? 4 : 6, width: 0, fill: stroke };
  return { stroke, width: 1.6, dash: lineDash(color).map((size) => size * uPlot.pxRatio), points };
}

const faintStyle = ({ color }) => ({ stroke: lineColor(color), alpha: 0.2, width: 1, points: { show: false } });

const bandPoints = (line) => [...(line.band ?? []).entries()].filter(([, ends]) => ends.every(Number.isFinite));

function band(ctx, line, { x, y }) {
  const points = bandPoints(line);
  for (const [index, [, high]] of points) ctx.lineTo(x(index), y(high));
  for (const [index, [low]] of points.reverse()) ctx.lineTo(x(index), y(low));
  ctx.globalAlpha = 0.15;
  ctx.fill();
}

function errorBars(ctx, line, { x, y }) {
  for (const [index, [low, high]] of bandPoints(line)) {
    ctx.moveTo(x(index), y(low));
    ctx.lineTo(x(index), y(high));
  }
  Object.assign(ctx, { globalAlpha: 0.25, lineWidth: 7 * uPlot.pxRatio, lineCap: "round" }).stroke();
}

// A cross at the top for each value that is not finite.
function crosses(ctx, line, { x, at }) {
  const size = 3 * uPlot.pxRatio;
  const top = at(NOT_FINITE_PLACE);
  for (const [index, value] of line.y.entries()) {
    for (const side of Number.isFinite(value) ? [] : [-size, size]) {
      ctx.moveTo(x(index) - size, top - side);
      ctx.lineTo(x(index) + size, top + side);
    }
  }
  ctx.lineWidth = 1.5 * uPlot.pxRatio;
  ctx.stroke();
}

// The labels that have room, by their x. They are cut at the front: the end tells checkpoints apart.
function fittedLabels(labels, width) {
  const ends = labels.map((label) => label.split("/").at(-1));
  const texts = new Set(ends).size === ends.length ? ends : labels;
  const every = Math.ceil(labels.length / 6);
  const room = Math.max(Math.floor((width - 50) / 6.5 / Math.ceil(labels.length / every)), 2);
  const cut = (text) => (text.length > room ? `…${text.slice(1 - room)}` : text);
  return new Map(texts.map((text, x) => [x, cut(text)]).filter(([x]) => x % every === 0));
}
