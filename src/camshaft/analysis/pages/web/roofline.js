// Each product's speed against the operations that it does for a byte, under the GPU's ceilings.

import { gridLine, label, showChart } from "./chart.js";
import { html, svg } from "./dom.js";
import { fixed, metric } from "./format.js";
import { longest, report, timedProfiles, timeOf } from "./profile.js";

const MARGIN = { left: 48, right: 14, top: 10, bottom: 24 };
const RADIUS = { least: 2.5, most: 7 };

const intensity = (kernel) => kernel.operations / kernel.nbytes;
const speed = (kernel) => kernel.timing.operations_per_second;
const isPlotted = (kernel) => kernel.timing?.operations_per_second > 0 && kernel.nbytes > 0;

export function showRoofline(element, caption) {
  const own = report.kernels.filter(isPlotted).sort((a, b) => intensity(a) - intensity(b));
  if (!own.length) {
    element.append(html("p", { class: "empty" }, "No kernel multiplies matrices."));
    return;
  }
  caption.textContent = "FLOP/s by FLOP per byte";
  const plotted = timedProfiles.flatMap((profile) =>
    profile.kernels.filter(isPlotted).sort((a, b) => timeOf(a) - timeOf(b)),
  );
  const bandwidth = report.ceilings?.bytes_per_second;
  const roofs = roofsOver(own);

  showChart(element, own, (width, height) => {
    const ridges = roofs.map((roof) => roof.rate / bandwidth);
    const x = logScale(
      [...plotted.map(intensity), ...ridges.map((ridge) => 3 * ridge)],
      MARGIN.left,
      width - MARGIN.right,
    );
    const y = logScale(
      [...plotted.map(speed), ...roofs.map((roof) => 1.3 * roof.rate)],
      height - MARGIN.bottom,
      MARGIN.top,
    );
    const axes = [
      ...x.ticks.flatMap((tick) => [
        gridLine(x(tick), y(y.low), x(tick), y(y.high)),
        label(x(tick), height - 9, "middle", tick < 1 ? String(tick) : fixed(tick)),
      ]),
      ...y.ticks.flatMap((tick) => [
        gridLine(x(x.low), y(tick), x(x.high), y(tick)),
        label(MARGIN.left - 6, y(tick) + 4, "end", metric(tick, "", fixed)),
      ]),
    ];
    for (const { name, rate } of roofs) {
      const start = Math.min(Math.max(x.low, y.low / bandwidth), rate / bandwidth);
      const corners = [
        [start, start * bandwidth],
        [rate / bandwidth, rate],
        [x.high, rate],
      ];
      const points = corners.map(([across, up]) => `${Math.max(x(across), MARGIN.left)},${y(up)}`).join(" ");
      axes.push(
        svg("polyline", { points, class: "roof" }),
        label(x(x.high), y(rate) - 4, "end", `${name} ${metric(rate, "")}`),
      );
    }
    if (bandwidth) axes.push(slopeLabel(x, y, bandwidth));

    const mark = (kernel) => {
      const r = RADIUS.least + (RADIUS.most - RADIUS.least) * Math.sqrt(timeOf(kernel) / longest);
      const geometry = { cx: x(intensity(kernel)), cy: y(speed(kernel)), r };
      return [kernel, { tag: "circle", geometry, classes: own.includes(kernel) ? "" : "earlier" }];
    };
    return { axes, marks: new Map(plotted.map(mark)) };
  });
}

/** Along the start of the slope that memory sets. */
function slopeLabel(x, y, bandwidth) {
  const start = Math.max(x.low, y.low / bandwidth);
  const [across, up] = [x(start), y(start * bandwidth)];
  const degrees = (Math.atan2(y(2 * start * bandwidth) - up, x(2 * start) - across) * 180) / Math.PI;
  const text = label(14, -5, "start", metric(bandwidth, "B/s"));
  return svg("g", { transform: `translate(${across} ${up}) rotate(${degrees})` }, text);
}

/** A ceiling for each distinct rate at which `kernels` multiply. */
function roofsOver(kernels) {
  if (!report.ceilings) return [];
  const rates = report.ceilings.operations_per_second;
  const names = new Map(
    kernels.map((kernel) => [rates[kernel.arithmetic] ?? rates.float32, kernel.precision]),
  );
  return [...names].map(([rate, name]) => ({ name, rate }));
}

/** Maps `values`, with some room around them, onto the pixels from `start` to `end`. */
function logScale(values, start, end) {
  const [low, high] = [Math.min(...values) / 1.5, Math.max(...values) * 1.5];
  const scale = (value) => start + ((end - start) * Math.log(value / low)) / Math.log(high / low);
  const factors = high / low > 200 ? [1] : high / low > 20 ? [1, 3] : [1, 2, 5];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power < high; power++) {
    ticks.push(
      ...factors.map((factor) => Number(`${factor}e${power}`)).filter((tick) => tick >= low && tick <= high),
    );
  }
  return Object.assign(scale, { low, high, ticks });
}
