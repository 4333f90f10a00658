// One typical run: the kernels' median times, end to end, under the baseline's on the same scale.

import { gridLine, label, showChart } from "./chart.js";
import { setUpZoom } from "./page.js";
import { baseline, report, timedProfiles, timeOf } from "./profile.js";
import { followSelection } from "./selection.js";

const LANE = { height: 26, pitch: 32 };
const MARGIN = 12;
const NAME_WIDTH = 56;
const TICK_SPACING = 130;
const MOST_STRETCH = 32;

export function showTimeline(element, zoomButtons) {
  const isPaired = timedProfiles.length > 1;
  element.classList.toggle("paired", isPaired);
  const total = 1e3 * Math.max(...timedProfiles.map((profile) => profile.summary.kernel_ms)) || 1;

  showChart(element, report.kernels, (width, height) => {
    const left = MARGIN + (isPaired ? NAME_WIDTH : 0);
    const x = (microseconds) => left + (microseconds / total) * (width - left - MARGIN);
    const axes = [];
    const step = roundStep((total * TICK_SPACING) / width);
    for (let tick = 0; x(tick * step) < width - 50; tick++) {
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
        const geometry = {
          x: x(start),
          y,
          width: length - Math.min(length / 4, 1),
          height: LANE.height,
          rx: length > 6 ? 2 : 0,
        };
        marks.set(kernel, { tag: "rect", geometry });
        start += timeOf(kernel);
      }
    });
    return { axes, marks };
  });
  setUpStretching(element, zoomButtons);
}

/** Zooming widens the timeline inside its parent, which scrolls to keep the selection in view. */
function setUpStretching(element, buttons) {
  const view = element.parentElement;
  const reveal = () => {
    const x = element.querySelector(".ring:last-child")?.x.baseVal.value;
    if (x < view.scrollLeft || x > view.scrollLeft + view.clientWidth)
      view.scrollLeft = x - view.clientWidth / 2;
  };
  let stretch = 1;
  const stretchTo = (wanted) => {
    stretch = Math.min(Math.max(wanted, 1), MOST_STRETCH);
    element.style.width = `${100 * stretch}%`;
  };
  setUpZoom(element, buttons, {
    closer: () => stretchTo(stretch * 2),
    farther: () => stretchTo(stretch / 2),
    fit: () => stretchTo(1),
  });
  new ResizeObserver(reveal).observe(element);
  followSelection(reveal);
}

function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
}

function tickLabel(microseconds) {
  const [value, unit] = microseconds >= 1e3 ? [microseconds / 1e3, "ms"] : [microseconds, "µs"];
  return microseconds ? `${Number(value.toPrecision(6))} ${unit}` : "0";
}
