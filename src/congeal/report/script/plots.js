// The value under the pointer on a plot, and the choice of a frame there.
import { clamp } from "./dom.js";

const MARK_REACH = 8; // Pixels. A mark may be much narrower than a finger.

/** `player` is null unless the plots' steps are the frames of a sequence. */
export function connectPlots(player) {
  for (const figure of document.querySelectorAll(".plot")) {
    const [svg, output] = ["svg", "output"].map((tag) => figure.querySelector(tag));
    const readings = JSON.parse(svg.dataset.readings);
    const read = (event) => {
      const box = svg.getBoundingClientRect();
      const pixels = box.width / svg.dataset.steps;
      const gap = ([step]) => Math.abs((step + 0.5) * pixels - clamp(event.x - box.x, 0, box.width));
      const nearest = (some) => some.reduce((best, each) => gap(each) < gap(best) ? each : best, some[0]);
      const mark = nearest(readings.filter(([, , marked]) => marked));
      const [step, text] = mark && gap(mark) < MARK_REACH - pixels / 2 ? mark : nearest(readings);
      output.textContent = text;
      return step;
    };
    const scrubs = figure.closest("dialog");
    svg.onpointerdown = svg.onpointermove = (event) => {
      const step = read(event);
      if (scrubs && event.buttons) player.seek(step);
    };
    svg.onpointerleave = (event) => event.pointerType === "mouse" && output.replaceChildren();
    if (player && !scrubs) svg.onclick = (event) => player.open(read(event));
  }
}
