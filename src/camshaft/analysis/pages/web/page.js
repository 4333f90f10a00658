// What the report and the editor share: the data, the heading, the theme and small pieces of markup.

import { byId, html, onKeys } from "./dom.js";

export const data = JSON.parse(byId("data").textContent);

export function setUpPage(title, facts) {
  document.title = `${title} · camshaft`;
  document.querySelector("h1").textContent = title;
  byId("subtitle").textContent = facts.join("  ·  ");
  setUpTheme();
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").select();
  });
}

function setUpTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  const label = () => (byId("theme").textContent = isDark() ? "Light" : "Dark");
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    label();
  });
  system.addEventListener("change", label);
  label();
}

/** `search` is called with a test that passes the texts that hold every word typed. */
export function setUpSearch(table, search) {
  const box = byId("search");
  box.addEventListener("input", () => {
    const words = box.value.toLowerCase().split(/\s+/);
    search((text) => words.every((word) => text.toLowerCase().includes(word)));
  });
  onKeys(box, { Enter: () => table.enter(), ArrowDown: () => table.enter() });
}

export function showNotes(notes) {
  byId("notes").replaceChildren(...notes.map((note) => html("li", {}, note)));
}

/** Gives a function that spells a name without the folders that all `names` share, and without a last `/op`. */
export function nameSpeller(names) {
  const paths = names.filter((name) => name.startsWith("/"));
  let prefix = paths[0] ?? "";
  for (const path of paths) while (!path.startsWith(prefix)) prefix = prefix.slice(0, -1);
  prefix = prefix.slice(0, prefix.lastIndexOf("/") + 1);
  return (name, op) => {
    const rest = name.startsWith(prefix) ? name.slice(prefix.length) : name;
    const short = rest.endsWith(`/${op}`) ? rest.slice(0, -op.length - 1) : rest;
    return html("span", { class: "name", title: name }, html("bdi", {}, short || rest));
  };
}

/** The buttons and keys that zoom `view`. */
export function setUpZoom(view, buttons, { closer, farther, fit }) {
  const button = (text, label, onclick) =>
    html("button", { type: "button", title: label, "aria-label": label, onclick }, text);
  buttons.append(
    button("−", "Zoom out", farther),
    button("+", "Zoom in", closer),
    button("Fit", "Fit the width", fit),
  );
  onKeys(view, { "+": closer, "=": closer, "-": farther, 0: fit });
}

export function badge(precision) {
  return precision ? html("span", { class: "badge", "data-precision": precision }, precision) : "";
}

/** A heading and its facts, of which the empty ones are left out. A list is shown one to a line. */
export function factSheet(title, facts) {
  const rows = facts
    .map(([label, value]) => [label, [value].flat().filter(Boolean)])
    .filter(([, lines]) => lines.length)
    .flatMap(([label, lines]) => [
      html("dt", {}, label),
      html(
        "dd",
        {},
        lines.map((line) => html("div", {}, line)),
      ),
    ]);
  const breakable = title.split(/(?<=\/)/).flatMap((part) => [part, html("wbr")]);
  return [html("h2", {}, breakable), html("dl", {}, rows)];
}
