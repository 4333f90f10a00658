// All that is known about the selection.

import { html } from "./dom.js";
import { bytes, counted, duration, metric, operands, percent, sentence } from "./format.js";
import { badge, factSheet } from "./page.js";
import { nodeNamed } from "./profile.js";
import { followSelection, selection, selectKernel } from "./selection.js";

export function showDetails(element) {
  followSelection(() => {
    const { kernels, earlier, node } = selection;
    const hadFocus = element.contains(document.activeElement);
    element.replaceChildren(
      ...(node ? nodeSheet(node) : []),
      ...kernels.flatMap((kernel) =>
        factSheet(node ? `In kernel ${kernel.number}` : kernel.layer, kernelFacts(kernel, true)),
      ),
      ...earlier.flatMap((kernel) =>
        factSheet(`In the baseline: kernel ${kernel.number}`, kernelFacts(kernel, false)),
      ),
    );
    element.scrollTop = 0;
    if (hadFocus) (element.querySelector("[aria-pressed=true]") ?? element).focus({ preventScroll: true });
  });
}

function nodeSheet(node) {
  return factSheet(node.name, [
    ["Operator", html("span", {}, node.op, " ", badge(node.precision))],
    [node.fate === "folded" ? "Folded away" : "Kept wider", node.reason && sentence(node.reason)],
  ]);
}

function kernelFacts(kernel, isCurrent) {
  const { timing } = kernel;
  const work = [
    kernel.operations && metric(kernel.operations, "FLOP"),
    kernel.nbytes && `${bytes(kernel.nbytes)} moved`,
  ];
  return [
    ["Nodes", kernel.nodes.length && (isCurrent ? links(kernel) : counted(kernel.nodes.length, "node"))],
    [
      "Time",
      timing && `${duration(timing.microseconds)}, ${percent(timing.share, 1)} of all${bound(timing)}`,
    ],
    ["Precision", badge(kernel.precision)],
    ["Work", work.filter(Boolean).join(", ")],
    ["Inputs", operands(kernel.inputs)],
    ["Weights", operands(kernel.weights)],
    ["Outputs", operands(kernel.outputs)],
    ["Fusion ends", kernel.reasons.map((reason) => `The result is stored: ${reason}.`)],
    [
      "Kernel",
      [kernel.name, kernel.tactic, kernel.blocks && counted(kernel.blocks, "block")]
        .filter(Boolean)
        .join(", "),
    ],
  ];
}

function bound({ of_peak_operations: arithmetic, of_peak_bytes: bandwidth }) {
  if (bandwidth === null) return "";
  return `; at ${arithmetic > bandwidth ? `${percent(arithmetic)} of peak arithmetic` : `${percent(bandwidth)} of peak bandwidth`}`;
}

function links(kernel) {
  const link = (node) =>
    html(
      "button",
      {
        type: "button",
        title: node.name,
        "aria-pressed": node === selection.node,
        onclick: () => selectKernel(kernel, node),
      },
      node.op,
    );
  return html(
    "div",
    { class: "links" },
    kernel.nodes.map((name) => link(nodeNamed.get(name))),
  );
}
