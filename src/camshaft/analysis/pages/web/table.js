// A sortable table that holds only the rows in view, so that its length costs nothing.

import { html, onKeys } from "./dom.js";

const ROW_HEIGHT = 28;
const SPARE_ROWS = 8;
const LEAST_FLEXIBLE_WIDTH = 150;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * A column has a `title`, a `value(row)` to sort by, and optionally a `cell(row)`, a `width` in pixels, a `hint`
 * and `numeric`. One that has no value in any row is left out.
 */
export class Table {
  /** The rows that pass the filter, in order. */
  shown = [];
  #element;
  #count;
  #onChoose;
  #head = html("div", { class: "row head", role: "row", "aria-rowindex": 1 });
  #body = html("div", { class: "body", role: "rowgroup" });
  #listing = { columns: [], rows: [] };
  #columns = [];
  #matches = () => true;
  #isSelected = () => false;
  #cursor;

  /** `onChoose(row, event)` answers a click or a key. `count` is told how many rows are shown. */
  constructor(element, count, onChoose) {
    this.#element = element;
    this.#count = count;
    this.#onChoose = onChoose;
    Object.assign(element, { className: "table", role: "grid", tabIndex: 0 });
    element.append(this.#head, this.#body);
    element.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(element);
    const page = () => Math.floor(element.clientHeight / ROW_HEIGHT) - 2;
    onKeys(element, {
      ArrowDown: (event) => this.#move(1, event),
      ArrowUp: (event) => this.#move(-1, event),
      PageDown: (event) => this.#move(page(), event),
      PageUp: (event) => this.#move(-page(), event),
      Home: (event) => this.#move(-Infinity, event),
      End: (event) => this.#move(Infinity, event),
    });
  }

  /** A listing has `columns`, `rows`, `text(row)` to search in, and its `order`: a `title` and `descending`. */
  list(listing) {
    this.#listing = listing;
    this.#cursor = undefined;
    this.#isSelected = () => false;
    this.#arrange();
  }

  filter(matches) {
    this.#matches = matches;
    this.#arrange();
    this.select(this.#isSelected);
  }

  /** Marks the selected rows, and scrolls to `focus`, else to the first of them. */
  select(isSelected, focus) {
    this.#isSelected = isSelected;
    this.#cursor =
      focus ?? (this.#cursor && isSelected(this.#cursor) ? this.#cursor : this.shown.find(isSelected));
    const at = this.shown.indexOf(this.#cursor);
    if (at >= 0) {
      const top = at * ROW_HEIGHT;
      const lowest = top + 2 * ROW_HEIGHT - this.#element.clientHeight;
      this.#element.scrollTop = Math.min(Math.max(this.#element.scrollTop, lowest), top);
    }
    this.draw();
  }

  /** Takes the focus, and chooses the first row. */
  enter() {
    this.#element.focus();
    this.#move(-Infinity, {});
  }

  draw() {
    const { scrollTop, clientHeight } = this.#element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const rows = this.shown.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    this.#body.style.height = rows.length ? `${this.shown.length * ROW_HEIGHT}px` : "";
    this.#body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    this.#body.replaceChildren(...rows.map((row, offset) => this.#row(row, first + offset)));
    if (!this.shown.length) this.#body.append(html("p", { class: "empty" }, "Nothing matches."));
    const active = rows.includes(this.#cursor) ? `row-${first + rows.indexOf(this.#cursor)}` : "";
    this.#element.setAttribute("aria-activedescendant", active);
  }

  #arrange() {
    const { columns, rows, text, order } = this.#listing;
    this.#columns = columns.filter((column) => rows.some((row) => column.value(row) != null));
    this.shown = rows.filter((row) => this.#matches(text(row)));
    const sorted = this.#columns.find((column) => column.title === order.title);
    if (sorted) this.shown.sort((a, b) => compare(sorted.value(a), sorted.value(b), order.descending));

    const widths = this.#columns.map((column) => column.width);
    const { style } = this.#element;
    style.setProperty(
      "--columns",
      widths.map((width) => (width ? `${width}px` : "minmax(0, 1fr)")).join(" "),
    );
    style.setProperty(
      "--least-width",
      `${widths.reduce((sum, width) => sum + (width ?? LEAST_FLEXIBLE_WIDTH), 8)}px`,
    );
    this.#head.replaceChildren(...this.#columns.map((column) => this.#heading(column, column === sorted)));
    this.#element.setAttribute("aria-rowcount", this.shown.length + 1);
    this.#count.textContent = this.shown.length < rows.length ? `${this.shown.length} of ${rows.length}` : "";
    this.#element.scrollTop = 0;
    this.draw();
  }

  #heading(column, isSorted) {
    const { descending } = this.#listing.order;
    const onclick = () => {
      this.#listing.order = {
        title: column.title,
        descending: isSorted ? !descending : Boolean(column.numeric),
      };
      this.#arrange();
      this.#head.querySelector("[aria-sort] button").focus();
    };
    const sort = isSorted ? (descending ? "descending" : "ascending") : null;
    return html(
      "div",
      { role: "columnheader", class: column.numeric ? "numeric" : null, "aria-sort": sort },
      html("button", { type: "button", title: column.hint, onclick }, column.title),
    );
  }

  #row(row, at) {
    const cells = this.#columns.map(({ value, cell = value, numeric }) =>
      html(
        "div",
        { role: "gridcell", class: numeric ? "numeric" : null },
        value(row) == null ? "" : cell(row),
      ),
    );
    const place = { id: `row-${at}`, "aria-rowindex": at + 2, "aria-selected": this.#isSelected(row) };
    return html(
      "div",
      { class: "row", role: "row", ...place, onclick: (event) => this.#choose(row, event) },
      cells,
    );
  }

  #move(rows, event) {
    const at = Math.min(Math.max(this.shown.indexOf(this.#cursor) + rows, 0), this.shown.length - 1);
    if (at >= 0) this.#choose(this.shown[at], event);
  }

  #choose(row, event) {
    this.#cursor = row;
    this.#onChoose(row, event);
  }
}

/** Missing values come last, either way. */
function compare(a, b, descending) {
  if (a == null || b == null) return (a == null) - (b == null);
  return (descending ? -1 : 1) * (typeof a === "string" ? collator.compare(a, b) : a - b);
}
