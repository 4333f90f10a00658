// The precision editor: select layers in the table or the graph, give them a precision, and save.

import { byId, html, onKeys } from "./dom.js";
import { Draft } from "./draft.js";
import { counted, duration, fixed, operands, shape } from "./format.js";
import { GraphView } from "./graph.js";
import { badge, data, factSheet, nameSpeller, setUpPage, setUpSearch, showNotes } from "./page.js";
import { Table } from "./table.js";

const PRECISIONS = [null, "fp32", "fp16", "bf16", "int8", "fp8"];

const layers = data.nodes.map((node, number) => ({ ...node, number }));
const times = new Map(Object.entries(data.times ?? {}));
const spellName = nameSpeller(layers.map((layer) => layer.name));
const draft = new Draft(data.precisions, data.revision, !data.stale.length);
let selected = new Set();
let anchor;
let isSaving = false;

const precisionOf = (layer) => draft.precisions.get(layer.name) ?? null;
const textOf = (layer) => [layer.name, layer.op, precisionOf(layer)].join(" ");
const outputOf = (layer) => shape(layer.outputs[0].shape);
const able = (precision) =>
  [...selected].filter(({ choices }) => (precision ? choices.includes(precision) : choices.length));

/** Ctrl adds or removes one layer. Shift takes all from the last one chosen, as `order` lists them. */
function choose(layer, event, order) {
  const ends = [order.indexOf(anchor), order.indexOf(layer)].sort((a, b) => a - b);
  if (event.shiftKey && ends[0] >= 0) return select(order.slice(ends[0], ends[1] + 1), layer);
  anchor = layer;
  if (!event.ctrlKey && !event.metaKey) return select([layer], layer);
  return select(
    selected.has(layer) ? [...selected].filter((other) => other !== layer) : [...selected, layer],
    layer,
  );
}

function select(chosen, focus = chosen[0]) {
  selected = new Set(chosen);
  table.select((layer) => selected.has(layer), focus);
  graph.select(
    chosen.map((layer) => layer.number),
    focus?.number,
  );
  byId("selected").textContent = chosen.length ? `for ${counted(chosen.length, "layer")}` : "";
  byId("details").replaceChildren(...(chosen.length === 1 ? layerSheet(chosen[0]) : guide()));
  showControls();
}

function layerSheet(layer) {
  return factSheet(layer.name, [
    ["Operator", layer.op],
    ["Time", times.has(layer.name) && `${duration(times.get(layer.name))}, with what is fused into it`],
    ["Inputs", operands(layer.inputs)],
    ["Weights", operands(layer.weights)],
    ["Outputs", operands(layer.outputs)],
    [
      "Attributes",
      Object.entries(layer.attributes)
        .map(([name, value]) => `${name} = ${value}`)
        .join(";  "),
    ],
    ["Precision", !layer.choices.length && "It computes no real numbers, so it has none to set."],
  ]);
}

function guide() {
  return factSheet("Setting precisions", [
    ["Select", "Click a layer. Ctrl adds one and Shift adds a run. Or search, and press Select these."],
    ["Set", "Auto leaves a layer to the build. Only products with constant weights can have 8 bits."],
    ["Save", `Writes ${data.file}. The model itself is never changed.`],
    ["Build", `camshaft build ${data.name} -o ENGINE --layer-precision-from merged`],
  ]);
}

function fillCard(card, layer) {
  const time = times.has(layer.name) && html("b", { class: "push" }, duration(times.get(layer.name)));
  card.dataset.precision = precisionOf(layer) ?? "";
  card.replaceChildren(
    html("div", {}, html("b", {}, layer.op), html("span", { class: "push" }, badge(precisionOf(layer)))),
    html("div", { class: "quiet" }, spellName(layer.name, layer.op), time),
  );
  return card;
}

function edit(change) {
  change();
  graph.cards.forEach((card, number) => {
    if (card.dataset.precision !== (precisionOf(layers[number]) ?? "")) fillCard(card, layers[number]);
  });
  table.draw();
  showControls();
}

function showControls() {
  for (const [precision, button] of buttons) {
    const targets = able(precision);
    button.disabled = !targets.length;
    button.ariaPressed = String(
      targets.length > 0 && targets.every((layer) => precisionOf(layer) === precision),
    );
  }
  byId("undo").disabled = !draft.canUndo;
  byId("save").disabled = draft.isSaved || isSaving;
  const { size } = draft.precisions;
  byId("status").textContent = draft.isSaved
    ? size
      ? `${counted(size, "precision")} saved`
      : ""
    : "Not saved";
}

async function save() {
  if (draft.isSaved || isSaving) return;
  isSaving = true;
  try {
    await draft.save();
    showNotes([]);
  } catch (error) {
    showNotes([`Nothing was saved. ${error.message.replace("\n", " ")}`]);
  }
  isSaving = false;
  showControls();
}

const buttons = new Map(
  PRECISIONS.map((precision) => {
    const onclick = () =>
      edit(() =>
        draft.set(
          able(precision).map((layer) => layer.name),
          precision,
        ),
      );
    return [precision, html("button", { type: "button", onclick }, precision ? badge(precision) : "Auto")];
  }),
);
byId("precisions").append(...buttons.values());

setUpPage(data.name, [
  counted(layers.length, "layer"),
  ...(data.hidden ? [`${fixed(data.hidden)} more compute only constants and shapes`] : []),
]);
if (data.stale.length) {
  const lacking = `${counted(data.stale.length, "layer")} that this model lacks, such as ${data.stale[0]}`;
  showNotes([`${data.file} names ${lacking}. Saving drops them.`]);
}

const table = new Table(byId("table"), byId("count"), (layer, event) => choose(layer, event, table.shown));
table.list({
  rows: layers,
  order: times.size ? { title: "Time, µs", descending: true } : {},
  text: textOf,
  columns: [
    { title: "Layer", value: (layer) => layer.name, cell: (layer) => spellName(layer.name, layer.op) },
    { title: "Operator", width: 130, value: (layer) => layer.op },
    {
      title: "Output",
      width: 150,
      value: outputOf,
      cell: (layer) => html("span", { class: "quiet" }, outputOf(layer)),
    },
    {
      title: "Time, µs",
      width: 84,
      numeric: true,
      value: (layer) => times.get(layer.name),
      cell: (layer) => fixed(times.get(layer.name), 1),
    },
    {
      title: "Precision",
      width: 88,
      value: (layer) => precisionOf(layer) ?? "none",
      cell: (layer) => badge(precisionOf(layer)),
    },
  ],
});
const cardFor = (layer) => fillCard(html("div", { class: "card tinted" }), layer);
const onChoose = (layer, event) => choose(layer, event, layers);
const graph = new GraphView(byId("graph"), byId("zoom"), layers, { cardFor, onChoose, farthest: 30 });

setUpSearch(table, (matches) => {
  table.filter(matches);
  graph.dimUnless((number) => matches(textOf(layers[number])));
});
const selectShown = () => select(table.shown);
const undo = () => edit(() => draft.undo());
byId("select-all").addEventListener("click", selectShown);
byId("undo").addEventListener("click", undo);
byId("save").addEventListener("click", save);
onKeys(byId("table"), { "Ctrl+a": selectShown, Escape: () => select([]) });
onKeys(byId("graph"), { Escape: () => select([]) });
onKeys(document, { "Ctrl+s": save });
for (const id of ["table", "graph", "precisions"]) onKeys(byId(id), { "Ctrl+z": undo });
addEventListener("beforeunload", (event) => !draft.isSaved && draft.canUndo && event.preventDefault());
select([]);
