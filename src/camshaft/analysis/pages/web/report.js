// Puts the report's views together.

import { showDetails } from "./details.js";
import { byId, html } from "./dom.js";
import { duration, shape } from "./format.js";
import { GraphView } from "./graph.js";
import { listings } from "./listings.js";
import { badge, setUpPage, setUpSearch, showNotes } from "./page.js";
import {
  baseline,
  isTimed,
  kernelText,
  longest,
  nodeNamed,
  report,
  spellName,
  timeOf,
  tint,
} from "./profile.js";
import { showRoofline } from "./roofline.js";
import { followSelection, selection, selectKernel } from "./selection.js";
import { showSummary } from "./summary.js";
import { Table } from "./table.js";
import { showTimeline } from "./timeline.js";

// A card's row of operators, in characters. Each also takes up two for its padding.
const CHIP_ROOM = 25;

function describe({ device, precision, shapes }) {
  return [device, precision, ...Object.entries(shapes).map(([name, extents]) => `${name} ${shape(extents)}`)];
}

/** Checks the radio button `first`, and calls `follow` with it and with each later choice. */
function setUpChoice(group, first, follow) {
  group.addEventListener("change", (event) => follow(event.target.value));
  group.querySelector(`[value=${first}]`).checked = true;
  follow(first);
}

function colourBy(colouring) {
  document.body.dataset.colouring = colouring;
  const precisions = new Set(
    [report, baseline].flatMap((profile) => profile?.kernels.map((k) => k.precision) ?? []),
  );
  const key =
    colouring === "time"
      ? ["0", html("span", { class: "ramp" }), duration(longest)]
      : [...precisions].map(badge);
  byId("legend").replaceChildren(...key);
}

/** All of a kernel's nodes if there is room, and else as many as fit from the one that it is known by. */
function nodesOnCard(kernel) {
  const nodes = kernel.nodes.map((name) => nodeNamed.get(name));
  const fits = (some) => some.reduce((length, node) => length + node.op.length + 2, 0) <= CHIP_ROOM;
  const rest = fits(nodes) ? nodes : nodes.slice(Math.max(kernel.nodes.indexOf(kernel.layer), 0));
  return rest.filter((_, at) => at === 0 || fits(rest.slice(0, at + 1)));
}

function cardFor(kernel) {
  const chips = nodesOnCard(kernel).map(({ name, op }) =>
    html("span", { class: "chip", title: name, "data-node": name }, op),
  );
  const more = kernel.nodes.length - chips.length;
  const figure = kernel.timing
    ? duration(timeOf(kernel))
    : kernel.kind === "host"
      ? "host"
      : kernel.precision;
  return html(
    "div",
    tint(kernel, "card"),
    html("div", {}, spellName(kernel.layer, nodeNamed.get(kernel.layer)?.op)),
    html(
      "div",
      {},
      chips,
      more > 0 && `+${more}`,
      !chips.length && kernel.kind,
      html("b", { class: "push" }, figure),
    ),
  );
}

function showGraph() {
  const onChoose = (kernel, event) => selectKernel(kernel, nodeNamed.get(event.target.dataset.node));
  const graph = new GraphView(byId("graph"), byId("zoom"), report.kernels, {
    cardFor,
    onChoose,
    farthest: 8,
  });
  const chips = [...byId("graph").querySelectorAll(".chip")];
  const mark = () => {
    graph.select(selection.kernels.map((kernel) => kernel.number));
    for (const chip of chips) chip.classList.toggle("current", chip.dataset.node === selection.node?.name);
  };
  followSelection(mark);
  byId("widen").addEventListener("click", ({ target }) => {
    target.ariaPressed = String(document.querySelector("main").classList.toggle("wide"));
    mark();
  });
  return graph;
}

function showTable() {
  let listing;
  const table = new Table(byId("table"), byId("count"), (row) => listing.choose(row));
  const mark = () => table.select(listing.isSelected);
  byId("listing").querySelector("[value=matches]").parentElement.hidden = !baseline;
  setUpChoice(byId("listing"), baseline ? "matches" : "kernels", (name) => {
    listing = listings[name];
    table.list(listing);
    mark();
  });
  followSelection(mark);
  if (table.shown.length) listing.choose(table.shown[0]);
  return table;
}

setUpPage(report.name, [
  ...describe(report),
  ...(baseline ? [`against ${baseline.name} (${describe(baseline).join(", ")})`] : []),
]);
showSummary(byId("summary"));
showNotes([...report.notes, ...(baseline?.notes ?? []).map((note) => `Baseline: ${note}`)]);
setUpChoice(byId("colouring"), isTimed ? "time" : "precision", colourBy);
if (isTimed) {
  showTimeline(byId("timeline"), byId("timeline-zoom"));
  showRoofline(byId("roofline"), byId("roofline-caption"));
} else {
  byId("timeline-panel").hidden = byId("roofline-panel").hidden = true;
  document.querySelector("main").classList.add("untimed");
}
showDetails(byId("details"));
const table = showTable();
const graph = showGraph();
setUpSearch(table, (matches) => {
  table.filter(matches);
  graph.dimUnless((number) => matches(kernelText(report.kernels[number])));
});
