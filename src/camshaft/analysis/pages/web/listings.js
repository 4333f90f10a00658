// The report's three tables: its kernels, its ONNX nodes, and its comparison with a baseline.

import { html } from "./dom.js";
import { bytes, figure, fixed, percent, sentence, signed } from "./format.js";
import { badge } from "./page.js";
import { baseline, isTimed, kernelText, matches, report, spellName, tint } from "./profile.js";
import { selection, selectKernel, selectMatch, selectNode } from "./selection.js";

const FATES = { kernel: "In kernel", host: "On the host", folded: "Folded away" };
const microseconds = (value) => fixed(value, 1);

function numeric(title, width, value, spell, hint) {
  return { title, width, value, hint, numeric: true, cell: (row) => spell(value(row), row) };
}

function rate(title, width, key, peakKey, unit) {
  const spell = (value, { timing }) => [
    figure(value / unit),
    timing[peakKey] !== null && html("span", { class: "of-peak" }, percent(timing[peakKey])),
  ];
  return numeric(
    title,
    width,
    (kernel) => kernel.timing?.[key],
    spell,
    "Achieved, and its share of the GPU's peak",
  );
}

function meter(share, kernel) {
  return html("div", tint(kernel, "meter"), html("span"), html("span", {}, percent(share, 1)));
}

const kernels = {
  rows: report.kernels,
  order: isTimed ? { title: "Time, µs", descending: true } : { title: "#" },
  text: kernelText,
  choose: (kernel) => selectKernel(kernel),
  isSelected: (kernel) => selection.kernels.includes(kernel),
  columns: [
    {
      title: "#",
      width: 44,
      value: (k) => k.number,
      cell: (k) => html("span", { class: "quiet" }, k.number),
      hint: "The order that they run in",
    },
    { title: "Layer", value: (k) => k.layer, cell: (k) => spellName(k.layer) },
    { title: "Type", width: report.device === "CPU" ? 120 : 80, value: (k) => k.kind },
    { title: "Precision", width: 82, value: (k) => k.precision, cell: (k) => badge(k.precision) },
    numeric("Time, µs", 84, (k) => k.timing?.microseconds, microseconds),
    numeric("Share", 100, (k) => k.timing?.share, meter),
    report.ceilings
      ? rate("TFLOP/s", 96, "operations_per_second", "of_peak_operations", 1e12)
      : rate("GFLOP/s", 84, "operations_per_second", "of_peak_operations", 1e9),
    rate("GB/s", report.ceilings ? 100 : 66, "bytes_per_second", "of_peak_bytes", 1e9),
    numeric("Memory", 82, (k) => k.nbytes, bytes, "What it reads and writes"),
  ],
};

function fate(node) {
  return node.fate === "kernel" ? `${FATES.kernel} ${node.kernels.join(", ")}` : FATES[node.fate];
}

const nodes = {
  rows: report.nodes,
  order: {},
  text: (node) => [node.name, node.op, node.precision, fate(node)].join(" "),
  choose: selectNode,
  isSelected: (node) =>
    selection.node ? node === selection.node : selection.kernels.some((k) => node.kernels.includes(k.number)),
  columns: [
    { title: "Node", value: (n) => n.name, cell: (n) => spellName(n.name) },
    { title: "Operator", width: 160, value: (n) => n.op },
    {
      title: "Precision",
      width: 90,
      value: (n) => n.precision,
      cell: (n) => badge(n.precision),
      hint: "In the engine's portable graph",
    },
    {
      title: "Runs",
      width: 150,
      value: fate,
      cell: (n) =>
        html("span", n.fate === "folded" ? { class: "quiet", title: sentence(n.reason) } : {}, fate(n)),
    },
  ],
};

function side(key, timeTitle, title) {
  const precisions = (match) => match[key].precisions;
  const cell = (match) => precisions(match).flatMap((precision) => [badge(precision), " "]);
  return [
    numeric(timeTitle, 104, (match) => match[key].microseconds, microseconds),
    { title, width: 108, value: (match) => precisions(match).join(" ") || null, cell },
  ];
}

function change(spell) {
  return (value) =>
    html("span", { class: value < 0 ? "better" : value > 0 ? "worse" : "quiet" }, signed(value, spell));
}

function relativeChange(match) {
  return match.baseline.microseconds && match.change !== null
    ? match.change / match.baseline.microseconds
    : null;
}

const comparison = {
  rows: [...matches].sort((a, b) => Math.abs(b.change) - Math.abs(a.change)),
  order: {},
  text: (match) =>
    [
      ...match.current.kernels.map((n) => report.kernels[n]),
      ...match.baseline.kernels.map((n) => baseline.kernels[n]),
    ]
      .map(kernelText)
      .join(" "),
  choose: selectMatch,
  isSelected: (match) => match === selection.match,
  columns: [
    { title: "Layer", value: (match) => match.layer, cell: (match) => spellName(match.layer) },
    ...side("baseline", "Baseline, µs", "Was"),
    ...side("current", "This, µs", "Is"),
    numeric("Change, µs", 100, (match) => match.change, change(microseconds)),
    numeric("Change", 80, relativeChange, change(percent)),
  ],
};

export const listings = { kernels, nodes, matches: comparison };
