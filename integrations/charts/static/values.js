// The arithmetic of charts: smoothing, scales and the text of numbers.

const LETTERS = [[1e9, "G"], [1e6, "M"], [1e3, "k"]];

// A value with all the digits that a metric is logged with.
export function exactText(value) {
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  return Number.isSafeInteger(value) ? value.toLocaleString("en") : rounded(value, 6);
}

export function shortText(value, digits = 3) {
  if (!Number.isFinite(value)) return exactText(value);
  const [size, letter] = LETTERS.find(([size]) => Math.abs(value) >= size) ?? [1, ""];
  return Math.abs(value) < 1e12 ? rounded(value / size, digits) + letter : rounded(value, digits);
}

function rounded(value, digits) {
  const near = Number(value.toPrecision(digits));
  const isPlain = near === 0 || (Math.abs(near) >= 1e-3 && Math.abs(near) < 1e7);
  return isPlain ? String(near) : near.toExponential().replace("+", "");
}

// At each point, the mean of the finite values of the last `window` steps. A point of a thinned
// line stands for a stretch of values, whose mean and count are in `stretches`.
export function smoothed(steps, values, window, stretches = null) {
  const parts = stretches ?? values.map((value) => (Number.isFinite(value) ? [value, 1] : [0, 0]));
  const plus = ([sum, count], index) => [sum + parts[index][0] * parts[index][1], count + parts[index][1]];
  // Two sums that only grow. Subtracting a spike from a running sum would leave its rounding error.
  const older = []; // totals from a point up to `newer`, with the window's first point last
  let newer = [0, 0];
  let first = 0;
  return values.map((value, index) => {
    newer = plus(newer, index);
    for (; steps[first] <= steps[index] - window; first++) {
      if (!older.length) {
        for (let at = index; at >= first; at--) older.push(plus(older.at(-1) ?? [0, 0], at));
        newer = [0, 0];
      }
      older.pop();
    }
    const [sum, count] = older.at(-1) ?? [0, 0];
    return Number.isFinite(value) ? (sum + newer[0]) / (count + newer[1]) : value;
  });
}

// A y axis for these values. `place` maps a value to the range 0 to 1, or to null if it has no
// place. uPlot gets only places, as its own scales give up on the sizes that a divergence reaches.
export function scaleFor(values, isLog) {
  const level = (value) => (isLog ? Math.log10(value) : value / 4); // so that no span overflows
  const shown = values.filter((value) => Number.isFinite(level(value)));
  const least = shown.reduce((a, b) => Math.min(a, b), shown[0] ?? 1);
  const most = shown.reduce((a, b) => Math.max(a, b), least);
  const [low, high] = widened(least, most, isLog);
  const place = (value) =>
    Number.isFinite(level(value)) ? (level(value) - level(low)) / (level(high) - level(low)) : null;
  const ticks = isLog && high / low >= 10 ? logTicks(low, high) : roundTicks(low, high);
  return { place, ticks: ticks.length ? ticks : [low] };
}

function widened(low, high, isLog) {
  if (isLog ? high / low > 1 + 1e-5 : high - low > 1e-5 * Math.abs(high) + 1e-300) return [low, high];
  if (isLog) return [low * 0.9, Math.min(high * 1.1, Number.MAX_VALUE)];
  if (Math.abs(high) < 1e-290) return [0, 1];
  return [Math.min(low, 0), Math.max(high, 0)];
}

export function roundTicks(low, high, count = 5, leastStep = 0) {
  const rough = Math.max(high / count - low / count, leastStep);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10, 20].find((size) => unit * size >= rough * 0.999);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, n) => Number(((first + n) * step).toPrecision(12)));
}

function logTicks(low, high) {
  const [from, to] = [low, high].map(Math.log10);
  const powers = roundTicks(Math.floor(from), to, 6, 1);
  const ticks = powers.flatMap((power) => (to - from < 2 ? [1, 2, 5] : [1]).map((n) => Number(`${n}e${power}`)));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// The index of the number in a sorted list that is nearest to `wanted`.
export function nearestIndex(sorted, wanted) {
  let low = 0;
  let high = sorted.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= wanted) low = middle;
    else high = middle;
  }
  return wanted - sorted[low] < sorted[high] - wanted ? low : high;
}
