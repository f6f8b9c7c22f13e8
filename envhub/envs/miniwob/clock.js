// Runs before a page's own scripts. Time passes only in `advanceClock`, so an episode repeats
// exactly and a slow agent loses nothing.
(() => {
  const START = Date.UTC(2017, 0, 15, 12), FRAME = 16, SHORTEST = 4;
  const timers = new Map();
  let elapsed = 0, count = 0;

  const schedule = (repeats) => (callback, delay, ...values) => {
    const wait = Math.max(Number(delay) || 0, SHORTEST);
    timers.set(++count, { at: elapsed + wait, wait, repeats, run: () => callback(...values) });
    return count;
  };
  window.setTimeout = schedule(false);
  window.setInterval = schedule(true);
  window.requestAnimationFrame = (callback) => setTimeout(() => callback(elapsed), FRAME);
  window.clearTimeout = window.clearInterval = window.cancelAnimationFrame = (id) => {
    timers.delete(id);
  };
  performance.now = () => elapsed;
  window.Date = class extends Date {
    constructor(...given) { super(...(given.length ? given : [START + elapsed])); }
    static now() { return START + elapsed; }
  };

  // For what a page draws as it loads, before it can be given its task's seed.
  let random = 1;
  Math.random = () => (random = (random * 48271) % 2147483647) / 2147483647;

  window.advanceClock = (milliseconds) => {
    const end = elapsed + milliseconds;
    for (;;) {
      const [due] = [...timers].filter(([, t]) => t.at <= end).sort((a, b) => a[1].at - b[1].at);
      if (!due) break;
      const [id, timer] = due;
      elapsed = timer.at;
      if (timer.repeats) timer.at += timer.wait; else timers.delete(id);
      try { timer.run(); } catch (error) { reportError(error); }
    }
    elapsed = end;
  };
})();
