// The figures for the whole engine.

import { html } from "./dom.js";
import { bytes, duration, figure, fixed, percent, signed } from "./format.js";
import { baseline, report } from "./profile.js";

const milliseconds = (value) => duration(1e3 * value);
const nodesWith = (fate) => fixed(report.nodes.filter((node) => node.fate === fate).length);
const { summary } = report;
const onHost = report.nodes.some((node) => node.fate === "host");

// `good` is the direction in which a change is welcome.
const FIGURES = [
  { label: "Latency", of: (p) => p.summary.latency_ms, spell: milliseconds, good: -1, remark: "median" },
  {
    label: "Throughput",
    of: (p) => p.summary.images_per_second,
    spell: figure,
    good: 1,
    remark: "images a second",
  },
  {
    label: "Kernels",
    of: (p) => p.kernels.length,
    spell: fixed,
    remark: summary.kernel_ms === null ? "not timed" : `${milliseconds(summary.kernel_ms)} in all`,
  },
  {
    label: "ONNX nodes",
    of: (p) => p.nodes.length,
    spell: fixed,
    remark: `${nodesWith("folded")} folded away${onHost ? `, ${nodesWith("host")} on the host` : ""}`,
  },
  {
    label: "GPU busy",
    of: (p) => p.summary.utilisation?.busy,
    spell: percent,
    remark: "of a call with its copies",
  },
  {
    label: "Arithmetic",
    of: (p) => p.summary.utilisation?.arithmetic,
    spell: percent,
    remark: "of the GPU's peak",
  },
  {
    label: "Bandwidth",
    of: (p) => p.summary.utilisation?.bandwidth,
    spell: percent,
    remark: "of the GPU's peak",
  },
  {
    label: "Weights",
    of: (p) => p.summary.weight_bytes,
    spell: bytes,
    good: -1,
    remark: "shared by contexts",
  },
  { label: "Arena", of: (p) => p.summary.arena_bytes, spell: bytes, good: -1, remark: "for each context" },
];

export function showSummary(element) {
  for (const entry of FIGURES.filter(({ of }) => of(report) != null)) {
    element.append(
      html(
        "div",
        {},
        html("dt", {}, entry.label),
        html("dd", { class: "figure" }, entry.spell(entry.of(report))),
        html(
          "dd",
          { class: "remark" },
          baseline && entry.of(baseline) != null ? change(entry) : entry.remark,
        ),
      ),
    );
  }
}

function change({ of, spell, good }) {
  const [before, after] = [of(baseline), of(report)];
  if (before === after) return "unchanged";
  const verdict = good * (after - before) > 0 ? "better" : "worse";
  const relative =
    good && before ? html("span", { class: verdict }, signed(after / before - 1, percent), " ") : null;
  return [relative, `from ${spell(before)}`];
}
