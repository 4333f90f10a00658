// Places a graph's boxes and routes its edges, with dagre.

import { Graph, layout } from "./vendor/dagre.js";

const SPACING = { align: "UL", nodesep: 18, edgesep: 12, ranksep: 24 };
const MARGIN = 20;
// Dagre's time grows faster than the graph, and with each rank that an edge crosses. So a long graph is laid out
// in bands, one below the other, and edges that skip far ahead are left out of the layout.
const BAND = { least: 120, most: 260 };

/**
 * `boxes` are in an order that runs, and each has a `width`, a `height` and the numbers of its `sources`.
 * Gives each box's centre, each edge's points, and the size of the whole.
 */
export function layOut(boxes, farthest) {
  const edges = withFarMarked(boxes, farthest);
  const centres = [];
  let top = MARGIN;
  let width = 0;
  for (const [start, end] of bands(boxes.length, edges)) {
    const inside = edges.filter((edge) => !edge.far && edge.from >= start && edge.to < end);
    const graph = new Graph().setGraph({ ...SPACING });
    for (let at = start; at < end; at++)
      graph.setNode(String(at), { width: boxes[at].width, height: boxes[at].height });
    for (const edge of inside) graph.setEdge(String(edge.from), String(edge.to), {});
    layout(graph);

    const size = graph.graph();
    const placed = ({ x, y }) => ({ x: x - size.width / 2, y: y + top });
    for (let at = start; at < end; at++) centres[at] = placed(graph.node(String(at)));
    for (const edge of inside) {
      // Every other point is beside a rank's boxes, which the edge should pass from top to bottom.
      const beside = graph
        .edge(String(edge.from), String(edge.to))
        .points.slice(1, -1)
        .filter((_, at) => at % 2);
      const reach = Math.max(boxes[edge.from].height, boxes[edge.to].height) / 2;
      edge.via = beside.flatMap(({ x, y }) => [placed({ x, y: y - reach }), placed({ x, y: y + reach })]);
    }
    top += size.height + 2 * SPACING.ranksep;
    width = Math.max(width, size.width + 2 * MARGIN);
  }

  const shifted = ({ x, y }) => ({ x: x + width / 2, y });
  const rim = (at, side) => ({ x: centres[at].x, y: centres[at].y + (side * boxes[at].height) / 2 });
  for (const edge of edges) {
    const [start, end] = [rim(edge.from, 1), rim(edge.to, -1)];
    const x = Math.min(start.x, end.x) - (boxes[edge.to].width + MARGIN) / 2;
    const detour = [
      { x, y: start.y + SPACING.ranksep },
      { x, y: end.y - SPACING.ranksep },
    ];
    edge.points = [start, ...(edge.far ? detour : (edge.via ?? [])), end].map(shifted);
  }
  return { centres: centres.map(shifted), edges, width, height: top };
}

/** An edge is far if it ends more than `farthest` ranks below its source's nearest reader. */
function withFarMarked(boxes, farthest) {
  const ranks = [];
  const nearest = [];
  const edges = boxes.flatMap(({ sources }, to) => {
    ranks[to] = Math.max(-1, ...sources.map((from) => ranks[from])) + 1;
    for (const from of sources) nearest[from] = Math.min(nearest[from] ?? Infinity, ranks[to]);
    return sources.map((from) => ({ from, to }));
  });
  for (const edge of edges) {
    edge.far = ranks[edge.to] - nearest[edge.from] > farthest || edge.to - edge.from > BAND.least;
  }
  return edges;
}

/** Each band ends where the fewest edges cross. */
function* bands(count, edges) {
  const crossing = new Array(count + 1).fill(0);
  for (const { from, to, far } of edges) if (!far) for (let at = from + 1; at <= to; at++) crossing[at]++;
  for (let start = 0, end; start < count; start = end) {
    const choices = crossing.slice(start + BAND.least, start + BAND.most);
    end = count - start <= BAND.most ? count : start + BAND.least + choices.lastIndexOf(Math.min(...choices));
    yield [start, end];
  }
}
