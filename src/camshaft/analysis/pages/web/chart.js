// What the timeline and the roofline share.

import { onKeys, svg } from "./dom.js";
import { caption, tint } from "./profile.js";
import { followSelection, selection, selectKernel, stepThrough } from "./selection.js";

/**
 * `draw(width, height)` gives the `axes`, and a map of `marks` from each kernel to the `tag` and `geometry` of its
 * shape. Left and right step through `walk`.
 */
export function showChart(element, walk, draw) {
  const rings = svg("g");
  let marks = new Map();
  const ringSelection = () => {
    const selected = [...selection.earlier, ...selection.kernels]
      .map((kernel) => marks.get(kernel))
      .filter(Boolean);
    rings.replaceChildren(...selected.map(({ tag, geometry }) => svg(tag, { ...geometry, class: "ring" })));
  };
  new ResizeObserver(() => {
    const { clientWidth: width, clientHeight: height } = element;
    if (!width) return;
    const drawing = draw(width, height);
    marks = drawing.marks;
    const shapes = [...marks].map(([kernel, { tag, geometry, classes }]) =>
      svg(
        tag,
        { ...geometry, ...tint(kernel, classes), onclick: () => selectKernel(kernel) },
        svg("title", {}, caption(kernel)),
      ),
    );
    element.replaceChildren(svg("svg", { class: "chart", width, height }, drawing.axes, shapes, rings));
    ringSelection();
  }).observe(element);
  followSelection(ringSelection);
  onKeys(element, { ArrowLeft: () => stepThrough(walk, -1), ArrowRight: () => stepThrough(walk, 1) });
}

export function label(x, y, anchor, text) {
  return svg("text", { x, y, "text-anchor": anchor }, text);
}

export function gridLine(x1, y1, x2, y2) {
  return svg("line", { x1, y1, x2, y2, class: "grid" });
}
