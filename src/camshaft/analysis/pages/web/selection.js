// What is selected in the report. Every view both sets it and follows it.

import { baseline, report } from "./profile.js";

const followers = [];

/** `kernels` are the report's, and `earlier` those that match them in the baseline. */
export let selection = { kernels: [], earlier: [] };

export function followSelection(follower) {
  followers.push(follower);
  follower();
}

function select(kernels, match, node) {
  selection = {
    kernels,
    match,
    node,
    earlier: match?.baseline.kernels.map((n) => baseline.kernels[n]) ?? [],
  };
  for (const follower of followers) follower();
}

export function selectKernel(kernel, node) {
  if (report.kernels[kernel.number] === kernel) select([kernel], kernel.match, node);
  else selectMatch(kernel.match);
}

export function selectNode(node) {
  const kernels = node.kernels.map((number) => report.kernels[number]);
  kernels.sort((a, b) => (b.layer === node.name) - (a.layer === node.name));
  select(kernels, kernels[0]?.match, node);
}

export function selectMatch(match) {
  select(
    match.current.kernels.map((number) => report.kernels[number]),
    match,
  );
}

/** Selects the neighbour of the selected kernel in `kernels`. */
export function stepThrough(kernels, step) {
  const next = kernels[Math.max(kernels.indexOf(selection.kernels[0]) + step, 0)];
  if (next) selectKernel(next);
}
