// The report's data, with what the views need to go from one of its parts to another.

import { duration } from "./format.js";
import { data, nameSpeller } from "./page.js";

export const { report, baseline, matches } = data;
export const isTimed = report.summary.kernel_ms !== null;
export const nodeNamed = new Map(report.nodes.map((node) => [node.name, node]));
export const spellName = nameSpeller(report.kernels.flatMap((kernel) => kernel.nodes));

/** The baseline if it has times, and then the report. */
export const timedProfiles = [baseline, report].filter((profile) => profile?.summary.kernel_ms != null);

for (const profile of [report, baseline])
  profile?.kernels.forEach((kernel, number) => (kernel.number = number));
for (const match of matches) {
  for (const number of match.current.kernels) report.kernels[number].match = match;
  for (const number of match.baseline.kernels) baseline.kernels[number].match = match;
}

export function timeOf(kernel) {
  return kernel.timing?.microseconds ?? 0;
}

export const longest = Math.max(0, ...timedProfiles.flatMap((profile) => profile.kernels.map(timeOf)));

/** The attributes that colour an element as `kernel`, by time or by precision. */
export function tint(kernel, classes = "") {
  const heat = longest && timeOf(kernel) / longest;
  return {
    class: `tinted ${classes}`,
    "data-precision": kernel.precision ?? "",
    style: `--heat: ${heat.toFixed(3)}`,
  };
}

export function caption(kernel) {
  return `${kernel.layer}\n${kernel.kind}, ${kernel.precision}, ${duration(timeOf(kernel))}`;
}

export function kernelText(kernel) {
  const operators = kernel.nodes.map((name) => nodeNamed.get(name)?.op);
  return [...kernel.nodes, ...operators, kernel.name, kernel.kind, kernel.precision].join(" ");
}
