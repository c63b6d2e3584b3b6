// Draws the data of tracegen/report/timeline.py. A frame costs one pass over the items in view.
const LANE = 34, GAP = 6, AXIS = 22, LEFT = 130, NARROWEST_NS = 100, FEW = 1500;
const TYPES = { gap: Float64Array, duration: Float64Array, name: Uint32Array, place: Uint32Array };

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const canvas = byId("timeline"), pen = canvas.getContext("2d");

async function unpack([key, text]) {
  const binary = atob(text), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return [key, new (TYPES[key] ?? Uint8Array)(await new Response(stream).arrayBuffer())];
}
const items = Object.fromEntries(await Promise.all(Object.entries(data.columns).map(unpack)));

// `reach` is the latest end so far in the lane, by which the first item in view is found.
const start = items.gap, reach = new Float64Array(start.length);
const whole = { from: 0, to: NARROWEST_NS };
for (let i = 1; i < start.length; i++) start[i] += start[i - 1];
for (const lane of data.lanes) {
  let latest = -Infinity;
  for (let i = lane.first; i < lane.end; i++) reach[i] = latest = Math.max(latest, start[i] + items.duration[i]);
  whole.from = Math.min(whole.from, start[lane.first]);
  whole.to = Math.max(whole.to, latest);
}
let { from, to } = whole;

function firstAbove(values, lane, time) {
  let low = lane.first, high = lane.end;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > time) high = middle; else low = middle + 1;
  }
  return low;
}

function duration(ns, finest = Math.abs(ns) / 100) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]].find(([s]) => Math.abs(ns) >= s || s === 1);
  const digits = Math.min(Math.max(Math.ceil(Math.log10(scale / Math.max(finest, 1)) - 1e-9), 0), 9);
  return `${(ns / scale).toFixed(digits)} ${unit}`;
}

const plotWidth = () => Math.max(canvas.clientWidth - LEFT, 1);
const xOf = (time) => Math.min(Math.max((time - from) / (to - from), 0), 1) * plotWidth();
const timeAt = (event) => from + Math.max(event.offsetX - LEFT, 0) / plotWidth() * (to - from);

function drawLaunches(first, end, top) {
  for (let i = first; i < end; i++) {
    const left = xOf(start[i]), width = xOf(start[i] + items.duration[i]) - left;
    pen.fillStyle = data.colours[items.row[i]];
    pen.fillRect(LEFT + left, top, width > 4 ? width - 1 : Math.max(width, 0.5), LANE);
    if (width > 50) {
      pen.fillStyle = "white";
      pen.fillText(data.names[items.name[i]].slice(0, (width - 10) / 7), LEFT + left + 4, top + LANE / 2, width - 8);
    }
  }
}

// Where a pixel holds many launches, its column is divided by their classes' shares of its time.
function drawShares(first, end, top) {
  const width = plotWidth(), rows = data.rows.length, scale = width / (to - from);
  const shares = new Float32Array((width + 1) * rows), { duration: length, row } = items;
  for (let i = first; i < end; i++) {
    const left = Math.max((start[i] - from) * scale, 0), right = Math.min((start[i] + length[i] - from) * scale, width);
    for (let x = left | 0; x < right; x++) shares[x * rows + row[i]] += Math.min(right, x + 1) - Math.max(left, x);
  }
  for (let x = 0; x < width; x++) {
    const column = shares.subarray(x * rows, (x + 1) * rows);
    const unit = LANE / Math.max(column.reduce((a, b) => a + b), 1);
    let bottom = top + LANE;
    column.forEach((share, index) => {
      if (!share) return;
      const height = Math.max(share * unit, 0.5);
      pen.fillStyle = data.colours[index];
      pen.fillRect(LEFT + x, bottom -= height, 1, height);
    });
  }
}

function drawAxis() {
  const rough = (to - from) / (plotWidth() / 120), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  pen.fillStyle = "#667";
  for (let tick = Math.ceil(from / step); tick * step < to; tick++) {
    pen.fillRect(LEFT + xOf(tick * step), 2, 1, AXIS - 4);
    pen.fillText(duration(tick * step, step), LEFT + xOf(tick * step) + 4, AXIS / 2);
  }
}

function draw() {
  const began = performance.now(), height = AXIS + data.lanes.length * (LANE + GAP);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis();
  let count = 0;
  data.lanes.forEach((lane, index) => {
    const top = AXIS + index * (LANE + GAP), first = firstAbove(reach, lane, from - 1), end = firstAbove(start, lane, to);
    pen.fillStyle = "#1b1f24";
    pen.fillText(lane.title, 0, top + LANE / 2, LEFT - 8);
    pen.fillStyle = "#f4f4f4";
    pen.fillRect(LEFT, top, plotWidth(), LANE);
    (end - first > FEW ? drawShares : drawLaunches)(first, end, top);
    count += end - first;
  });
  byId("view").textContent = `${duration(to - from)} in view, with ${count.toLocaleString("en")} launches and copies`;
  Object.assign(canvas.dataset, { from, to, drawMs: performance.now() - began });
}

let frame = 0;
function show(begin, span) {
  span = Math.min(Math.max(span, NARROWEST_NS), whole.to - whole.from);
  from = Math.min(Math.max(begin, whole.from), whole.to - span);
  to = from + span;
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(draw);
}
function zoom(factor, at = (from + to) / 2) {
  factor = Math.max(factor, NARROWEST_NS / (to - from));
  show(at - (at - from) * factor, (to - from) * factor);
}
const move = (share) => show(from + share * (to - from), to - from);

function point(event) {
  const lane = data.lanes[Math.floor((event.offsetY - AXIS) / (LANE + GAP))];
  if (!lane) return;
  const time = timeAt(event), slack = 2 * (to - from) / plotWidth();
  let i = firstAbove(reach, lane, time);
  if (i === lane.end || start[i] > time) i = firstAbove(reach, lane, time - slack);
  if (i === lane.end || start[i] > time + slack) return;
  const source = data.sources[items.source[i]];
  byId("pointed").textContent = [
    (data.l2[items.l2[i]] || data.rows[items.row[i]]) + (source && ` (by ${source})`),
    duration(items.duration[i]), data.names[items.name[i]], ...data.places[items.place[i]],
  ].filter(Boolean).join(" · ");
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(event.deltaX / plotWidth());
  else zoom(2 ** (event.deltaY / (event.deltaMode ? 8 : 250)), timeAt(event));
}, { passive: false });
let grabbed = null;
canvas.onpointerdown = (event) => { grabbed = event.clientX; canvas.setPointerCapture(event.pointerId); point(event); };
canvas.onlostpointercapture = () => { grabbed = null; };
canvas.onpointermove = (event) => {
  if (grabbed === null) return point(event);
  move((grabbed - event.clientX) / plotWidth());
  grabbed = event.clientX;
};
const KEYS = { "+": () => zoom(0.5), "-": () => zoom(2), ArrowLeft: () => move(-0.2), ArrowRight: () => move(0.2) };
canvas.onkeydown = (event) => KEYS[event.key]?.();
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("reset").onclick = () => show(whole.from, Infinity);
addEventListener("resize", () => move(0));
draw();
