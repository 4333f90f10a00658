// One typical run: the kernels' median times, end to end, under the baseline's on the same scale.

import { gridLine, label, showChart } from "./chart.js";
import { baseline, report, timedProfiles, timeOf } from "./profile.js";

const LANE = { height: 26, pitch: 32 };
const MARGIN = 12;
const NAME_WIDTH = 56;
const TICK_SPACING = 130;

export function showTimeline(element) {
  const isPaired = timedProfiles.length > 1;
  element.classList.toggle("paired", isPaired);
  const total = 1e3 * Math.max(...timedProfiles.map((profile) => profile.summary.kernel_ms)) || 1;

  showChart(element, report.kernels, (width, height) => {
    const left = MARGIN + (isPaired ? NAME_WIDTH : 0);
    const x = (microseconds) => left + (microseconds / total) * (width - left - MARGIN);
    const axes = [];
    const step = roundStep((total * TICK_SPACING) / width);
    for (let tick = 0; x(tick * step) < width - 50 && width; tick++) {
      const at = x(tick * step);
      axes.push(gridLine(at, 0, at, height - 6), label(at + 4, height - 7, "start", tickLabel(tick * step)));
    }
    const marks = new Map();
    timedProfiles.forEach((profile, lane) => {
      const y = 1 + lane * LANE.pitch;
      if (isPaired) axes.push(label(MARGIN, y + 17, "start", profile === baseline ? "Baseline" : "This"));
      let start = 0;
      for (const kernel of profile.kernels) {
        const length = x(timeOf(kernel)) - left;
        const geometry = { x: x(start), y, width: length - Math.min(length / 4, 1), height: LANE.height, rx: length > 6 ? 2 : 0 };
        marks.set(kernel, { tag: "rect", geometry });
        start += timeOf(kernel);
      }
    });
    return { axes, marks };
  });
}

function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
}

function tickLabel(microseconds) {
  const [value, unit] = microseconds >= 1e3 ? [microseconds / 1e3, "ms"] : [microseconds, "µs"];
  return microseconds ? `${Number(value.toPrecision(6))} ${unit}` : "0";
}
