// Runs before a page's own scripts. `envhub` starts its task, lists what it shows and scrolls it.
(() => {
  // A native list of options opens outside the page, where no screenshot shows it.
  const STYLE = `
    html { overflow: hidden; }
    * { caret-color: transparent !important; transition: none !important; animation: none !important; }
    #reward-display, #click-canvas, #sync-task-cover { display: none !important; }
    select:not([multiple]), ::picker(select) { appearance: base-select; }
    select:not([multiple]), select:not([multiple]) option { min-block-size: 0; padding: 1px 3px; }`;
  const CONTROLS = "input, textarea, select, button, a, option, [contenteditable=true], " +
    "[role=button], [role=tab], [role=menuitem], .ui-menu-item, .ui-slider-handle";
  const NOT_TYPED = ["button", "submit", "reset", "checkbox", "radio", "range", "color", "image"];
  const SHAPES = "circle, rect, polygon, path, line, ellipse, canvas, img";

  const listening = new WeakSet(), listen = EventTarget.prototype.addEventListener;
  EventTarget.prototype.addEventListener = function (type, ...rest) {
    if (this instanceof Element && /^(click|dblclick|mousedown|mouseup)$/.test(type)) listening.add(this);
    return listen.call(this ?? window, type, ...rest);
  };
  addEventListener("submit", (event) => event.preventDefault()); // which would reload the page

  const plain = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const takesTaps = (e) => e.matches(CONTROLS) || listening.has(e) || !!(e.onclick || e.onmousedown);
  const scrolls = (e, axis = "Y") => {
    const excess = axis == "Y" ? e.scrollHeight - e.clientHeight : e.scrollWidth - e.clientWidth;
    const may = e == document.scrollingElement || /auto|scroll/.test(getComputedStyle(e)["overflow" + axis]);
    return excess > 1 && may;
  };

  // The part of a box that shows. A tap at its centre reaches the element, or else there is none.
  function shown(element, box) {
    let { left, top, right, bottom } = box;
    if (element.matches("[type=date], [type=time]")) right = left + 20; // where typing must start
    const clips = [new DOMRect(0, 0, innerWidth, innerHeight)];
    for (let e = element; e && e != document.body; e = e.parentElement) {
      if (e.matches("select:not([multiple])")) break; // its open list reaches beyond it
      if (getComputedStyle(e).overflow != "visible") clips.push(e.getBoundingClientRect());
    }
    for (const clip of clips) {
      [left, top] = [Math.max(left, clip.left), Math.max(top, clip.top)];
      [right, bottom] = [Math.min(right, clip.right), Math.min(bottom, clip.bottom)];
    }
    [left, top, right, bottom] = [left, top, right, bottom].map(Math.round);
    if (left >= right || top >= bottom) return null;
    const hit = document.elementFromPoint((left + right) >> 1, (top + bottom) >> 1);
    const isInert = getComputedStyle(element).pointerEvents == "none";
    const isDrawn = element instanceof SVGElement && element.ownerSVGElement?.contains(hit);
    if (!(element.contains(hit) || isInert || isDrawn)) return null;
    return [left, top, right, bottom].map((value) => value * devicePixelRatio);
  }

  function nameOf(e) {
    const given = ["aria-label", "placeholder", "title", "alt"].map((name) => e.getAttribute(name));
    return plain(given.find(Boolean) || e.labels?.[0]?.innerText);
  }

  // For what has no words.
  function looksOf(e) {
    const colour = e.getAttribute("fill") || e.style.fill || e.style.backgroundColor;
    return plain(`${colour} ${e.localName} ${e.id || e.getAttribute("class") || ""}`);
  }

  function describe(e) {
    const node = { description: nameOf(e), clickable: takesTaps(e), enabled: !e.disabled };
    if (e.matches("[type=checkbox], [type=radio]")) return { ...node, checked: e.checked };
    if (e.matches("input, textarea") ? !NOT_TYPED.includes(e.type) : e.isContentEditable) {
      const text = e.value ?? e.innerText, password = e.type == "password";
      return {
        ...node, class_name: "android.widget.EditText", description: node.description || e.id,
        password, text: password ? "•".repeat(text.length) : text, focused: e == document.activeElement,
      };
    }
    const own = e.matches("select") ? e.selectedOptions[0]?.text : e.matches("input") ? e.value : null;
    const isUnreadable = [e, ...e.children].some((i) => getComputedStyle(i).fontSize == "0px");
    const text = isUnreadable ? "" : plain(own ?? (e.innerText || e.textContent));
    const selected = !!e.selected || e.getAttribute("aria-selected") == "true";
    const description = node.description || (text ? e.getAttribute("fill") ?? "" : looksOf(e));
    return { ...node, text, selected, description };
  }

  const isSaidElsewhere = (e) =>
    e.closest("#query") || e.closest("label")?.control?.matches("[type=checkbox], [type=radio]");

  function collect(e, nodes) {
    const style = getComputedStyle(e);
    if (style.display == "none" || style.visibility == "hidden" || e.matches("script, style")) return;
    const inner = [...e.querySelectorAll("*")];
    const isWhole = e.matches("select") ? !e.multiple
      : e.matches(`${SHAPES}, [contenteditable=true]`)
      || (takesTaps(e) && !e.matches("body, svg") && !inner.some((i) => takesTaps(i) || i.matches("li")))
      || (!e.childNodes.length && !!e.style.backgroundColor);
    if (isWhole) {
      const bounds = [...e.getClientRects()].map((box) => shown(e, box)).find(Boolean);
      if (bounds) nodes.push({ ...describe(e), bounds });
      if (!e.matches("select") && (bounds || !inner.length)) return;
    }
    for (const child of e.childNodes) {
      if (child instanceof Element) collect(child, nodes);
      else if (child instanceof Text && plain(child.data) && !isSaidElsewhere(e)) {
        const range = document.createRange();
        range.selectNodeContents(child);
        const bounds = [...range.getClientRects()].map((box) => shown(e, box)).find(Boolean);
        if (bounds) nodes.push({ text: plain(child.data), bounds });
      }
    }
  }

  // A picture starts to load when it is first shown, and has no size until then.
  const pictures = new Map();
  function loadPictures() {
    for (const e of document.body.querySelectorAll("*")) {
      const { content, backgroundImage, listStyleImage } = getComputedStyle(e);
      const styled = `${content} ${backgroundImage} ${listStyleImage}`.match(/(?<=url\(")[^"]+/g);
      for (const src of [...styled ?? [], ...e.matches("img[src]") ? [e.src] : []]) {
        if (!pictures.has(src)) pictures.set(src, new Promise((done) => {
          Object.assign(new Image(), { onload: done, onerror: done, src });
        }));
      }
    }
    return Promise.all(pictures.values());
  }

  window.envhub = {
    start(seed, mode) {
      document.head.appendChild(document.createElement("style")).textContent = STYLE;
      Math.seedrandom(seed);
      core.setDataMode(mode);
      core.startEpisodeReal();
      clearTimeout(core.EP_TIMER); // the id stays: without one, the page gives no reward
      core.clearTimer();
      const said = core.getUtterance();
      return said.utterance ?? said;
    },

    async look(milliseconds) {
      advanceClock(milliseconds);
      await loadPictures();
      const nodes = [];
      collect(document.body, nodes);
      const scrollable = [...document.querySelectorAll("*")].some((e) => scrolls(e));
      return { nodes, scrollable, done: WOB_DONE_GLOBAL, reward: WOB_RAW_REWARD_GLOBAL };
    },

    // What scrolls under the point, or else the first thing that does.
    scroll(x, y, across, down) {
      const axis = down ? "Y" : "X";
      const all = [...document.elementsFromPoint(x, y).slice(0, -1), ...document.body.querySelectorAll("*")];
      const target = [...all, document.scrollingElement].find((e) => scrolls(e, axis));
      const [left, top] = [across * target?.clientWidth * 0.8, down * target?.clientHeight * 0.8];
      target?.scrollBy({ left, top, behavior: "instant" });
      target?.dispatchEvent(new Event("scroll")); // the browser's own comes a frame later
    },

    isOneOfMany: (x, y) => !!document.elementFromPoint(x, y)?.closest("select[multiple]"),
  };
})();
