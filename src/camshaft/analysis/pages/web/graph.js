// A graph of cards that one can scroll, drag, zoom and walk with the arrow keys.

import { html, onKeys, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { setUpZoom } from "./page.js";

const CARD = { width: 236, height: 46 };
const PORT = { width: 140, height: 24 };
const ZOOM = { least: 0.1, most: 2, step: 1.25, leastAtFirst: 0.9 };
const LEAST_DRAG = 4;

export class GraphView {
  /** The element of each item. */
  cards;
  #element;
  #onChoose;
  #frame = html("div", { class: "frame" });
  #sheet = html("div", { class: "sheet" });
  #layout;
  #boxOf = [];
  #edges;
  #scale = 1;
  #selected = new Set();
  #cursor;

  /**
   * `items` are in an order that runs, and have `sources`, `engine_inputs` and `engine_outputs`.
   * `cardFor(item)` makes one's element, and `onChoose(item, event)` answers a click or a key.
   * An edge that skips more than `farthest` ranks is two stubs until one of its ends is selected.
   */
  constructor(element, zoomButtons, items, { cardFor, onChoose, farthest }) {
    this.#element = element;
    this.#onChoose = (number, event) => onChoose(items[number], event);
    this.cards = items.map(cardFor);
    this.cards.forEach((card, number) => {
      Object.assign(card, { id: `card-${number}`, role: "option", ariaSelected: "false" });
      card.addEventListener("click", (event) => this.#onChoose(number, event));
    });
    Object.assign(element, { className: "graph", role: "listbox", tabIndex: 0 });
    element.ariaLabel = "Graph. The arrow keys follow its edges.";
    this.#draw(this.#boxes(items), farthest);
    this.#setUpZoom(zoomButtons);
    this.#setUpDragging();
    this.#setUpWalking(items);
    this.#zoom(Math.max(this.#fitting(), ZOOM.leastAtFirst));
    if (items.length) this.#reveal(0);
  }

  /** Marks the items with these numbers and their edges, and brings `focus` into view. */
  select(numbers, focus = numbers[0]) {
    const selected = new Set(numbers);
    for (const number of [...this.#selected, ...selected])
      this.cards[number].ariaSelected = String(selected.has(number));
    this.#selected = selected;
    const box = this.#boxOf[focus];
    for (const { from, to, path } of this.#edges)
      path.classList.toggle("touched", from === box || to === box);
    if (focus === undefined) return;
    this.#cursor = focus;
    this.#element.setAttribute("aria-activedescendant", this.cards[focus].id);
    this.#reveal(focus);
  }

  dimUnless(test) {
    this.cards.forEach((card, number) => card.classList.toggle("dimmed", !test(number)));
  }

  /** The cards, with a box for each of the engine's inputs before its first reader and for each output. */
  #boxes(items) {
    const boxes = [];
    const inputs = new Map();
    const port = (name, sources) =>
      boxes.push({ ...PORT, sources, element: html("div", { class: "port", title: name }, name) }) - 1;
    const lastWriters = new Map(items.flatMap((item) => item.engine_outputs.map((name) => [name, item])));
    items.forEach((item, number) => {
      for (const name of item.engine_inputs) if (!inputs.has(name)) inputs.set(name, port(name, []));
      const sources = new Set([
        ...item.sources.map((n) => this.#boxOf[n]),
        ...item.engine_inputs.map((n) => inputs.get(n)),
      ]);
      this.#boxOf[number] = boxes.push({ ...CARD, sources: [...sources], element: this.cards[number] }) - 1;
      for (const name of item.engine_outputs.filter((output) => lastWriters.get(output) === item)) {
        port(
          name,
          this.#boxOf.filter((_, writer) => items[writer].engine_outputs.includes(name)),
        );
      }
    });
    return boxes;
  }

  #draw(boxes, farthest) {
    this.#layout = layOut(boxes, farthest);
    const { centres, edges, width, height } = this.#layout;
    this.#edges = edges.map((edge) => ({
      ...edge,
      path: svg("path", {
        d: curve(edge.points),
        class: edge.far ? "far" : null,
        "marker-end": "url(#arrow)",
      }),
    }));
    const arrow = svg(
      "marker",
      { id: "arrow", markerWidth: 6, markerHeight: 6, refX: 3, refY: 5, markerUnits: "userSpaceOnUse" },
      svg("path", { d: "M0,0 L6,0 L3,5 Z" }),
    );
    const paths = [
      ...edges.filter((edge) => edge.far).flatMap(stubs),
      ...this.#edges.map((edge) => edge.path),
    ];
    this.#sheet.append(svg("svg", { width, height, "aria-hidden": true }, arrow, paths));
    boxes.forEach((box, at) => {
      const place = {
        left: centres[at].x - box.width / 2,
        top: centres[at].y - box.height / 2,
        width: box.width,
        height: box.height,
      };
      for (const [property, pixels] of Object.entries(place)) box.element.style[property] = `${pixels}px`;
      this.#sheet.append(box.element);
    });
    this.#frame.append(this.#sheet);
    this.#element.append(this.#frame);
  }

  #centre(number) {
    return this.#layout.centres[this.#boxOf[number]];
  }

  #reveal(number) {
    const view = this.#element;
    const { x, y } = this.#centre(number);
    const outside = (centre, size, start, length) =>
      Math.abs(centre * this.#scale - start - length / 2) > (length - size * this.#scale) / 2;
    if (
      outside(x, CARD.width, view.scrollLeft, view.clientWidth) ||
      outside(y, 2 * CARD.height, view.scrollTop, view.clientHeight)
    ) {
      view.scrollTo(x * this.#scale - view.clientWidth / 2, y * this.#scale - view.clientHeight / 2);
    }
  }

  #fitting() {
    return Math.min((this.#element.clientWidth - 16) / this.#layout.width, 1);
  }

  /** The point of the view at `x` and `y` stays where it is. */
  #zoom(scale, x = this.#element.clientWidth / 2, y = this.#element.clientHeight / 2) {
    const view = this.#element;
    const { width, height } = this.#layout;
    const slack = Math.max(view.clientWidth - width * this.#scale, 0) / 2;
    const held = [(view.scrollLeft + x - slack) / this.#scale, (view.scrollTop + y) / this.#scale];
    this.#scale = Math.min(Math.max(scale, ZOOM.least), ZOOM.most);
    this.#sheet.style.transform = `scale(${this.#scale})`;
    Object.assign(this.#frame.style, {
      width: `${width * this.#scale}px`,
      height: `${height * this.#scale}px`,
    });
    view.scrollTo(held[0] * this.#scale - x, held[1] * this.#scale - y);
  }

  #setUpZoom(buttons) {
    setUpZoom(this.#element, buttons, {
      closer: () => this.#zoom(this.#scale * ZOOM.step),
      farther: () => this.#zoom(this.#scale / ZOOM.step),
      fit: () => this.#zoom(this.#fitting()),
    });
    const onWheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const { left, top } = this.#element.getBoundingClientRect();
      this.#zoom(this.#scale * Math.exp(-event.deltaY / 400), event.clientX - left, event.clientY - top);
    };
    this.#element.addEventListener("wheel", onWheel, { passive: false });
  }

  #setUpDragging() {
    let dragged = 0;
    this.#frame.addEventListener("pointerdown", () => (dragged = 0));
    this.#frame.addEventListener("pointermove", (event) => {
      if (event.buttons !== 1 || event.pointerType !== "mouse") return;
      dragged += Math.hypot(event.movementX, event.movementY);
      if (dragged < LEAST_DRAG) return;
      this.#frame.setPointerCapture(event.pointerId); // Which also keeps the release from clicking a card.
      this.#element.scrollBy(-event.movementX, -event.movementY);
    });
  }

  #setUpWalking(items) {
    const numbers = [...items.keys()];
    const walk = (isCandidate) => (event) => {
      if (this.#cursor === undefined) return items.length && this.#onChoose(0, event);
      const here = this.#centre(this.#cursor);
      const distance = (number) =>
        Math.hypot(this.#centre(number).x - here.x, this.#centre(number).y - here.y);
      const [next] = numbers.filter((n) => isCandidate(n, here)).sort((a, b) => distance(a) - distance(b));
      if (next !== undefined) this.#onChoose(next, event);
    };
    const beside = (side) => (number, here) => {
      const { x, y } = this.#centre(number);
      return side * (x - here.x) > CARD.width / 2 && Math.abs(y - here.y) < 6 * CARD.height;
    };
    onKeys(this.#element, {
      ArrowUp: walk((number) => items[this.#cursor].sources.includes(number)),
      ArrowDown: walk((number) => items[number].sources.includes(this.#cursor)),
      ArrowLeft: walk(beside(-1)),
      ArrowRight: walk(beside(1)),
    });
  }
}

function stubs({ points: [start, end] }) {
  const paths = [`M${start.x},${start.y} q0,10 -30,12`, `M${end.x - 30},${end.y - 14} q30,2 30,14`];
  return paths.map((d) => svg("path", { d, class: "stub" }));
}

/** A path that leaves and meets each of its points going straight down. */
function curve(points) {
  const [first, ...rest] = points;
  const steps = rest.map(({ x, y }, at) => {
    const bend = Math.min(Math.abs(y - points[at].y), 60) * 0.7;
    return `C${points[at].x},${points[at].y + bend} ${x},${y - bend} ${x},${y}`;
  });
  return `M${first.x},${first.y} ${steps.join(" ")}`;
}
