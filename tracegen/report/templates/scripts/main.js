// Builds the page. The scripts import each other by file name, through the import map of prediction.py.
import { startTimeline } from "controls.js";
import { keepPlace } from "dom.js";
import { showEfficiency } from "efficiency.js";
import { showIdle } from "idle.js";
import { showKernels } from "kernels.js";
import { showLimits } from "limits.js";
import { showRanges } from "ranges.js";
import { showTime } from "time.js";

for (const build of [showTime, showLimits, showEfficiency, showIdle, showKernels, showRanges, startTimeline]) {
  try {
    build();
  } catch (error) {
    reportError(error); // and the other sections are still built
  }
}
keepPlace();
