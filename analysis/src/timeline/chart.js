// Draws the tracks, and lets the user move among them.
"use strict";
const element = id => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const LABELS = 190, ROW = 26, AXIS = 22, LEAST_TICK_PIXELS = 110;
const INK = "#1c2430";
const COLOURS = {
  call: "#8494a8", copy: "#d9952b", kernel: "#2f7fd1", error: "#d13b3b",
  operator: "#7a5cc4", line: "#4b6478", range: "#2e9470", wait: "#a3adba", late: "#c2559b",
};
const canvas = element("chart"), pen = canvas.getContext("2d");

const tracks = [];
for (const [track, slice] of JSON.parse(element("slices").textContent)) (tracks[track] ??= []).push(slice);
const rows = data.processes.flatMap(process => [
  { label: process.name, heading: true },
  ...Object.entries(process.tracks).map(([label, track]) => ({ label, slices: tracks[track] })),
  { label: "device memory", memory: process.memory, peak: process.memory.reduce((most, { bytes }) => Math.max(most, bytes), 1) },
]);
const slices = rows.flatMap(row => row.slices ?? []);
const origin = slices.reduce((least, it) => Math.min(least, it.start), slices[0]?.start ?? 0);
const wholeSpan = slices.reduce((most, it) => Math.max(most, it.start + it.length - origin), 1);
// The time that is in view, in microseconds.
let from = origin, span = wholeSpan;
let selected = null;
// The slices that a search has found, or null with no search.
let matching = null;

const width = () => canvas.clientWidth - LABELS;
const xOf = time => LABELS + Math.min(Math.max((time - from) / span, 0), 1) * width();
const timeOf = x => from + (x - LABELS) / width() * span;

function firstEndingAfter(list, time) {
  let low = 0, high = list.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (list[middle].start + list[middle].length < time) low = middle + 1; else high = middle;
  }
  return low;
}

function drawSlices(list, y) {
  let covered = 0;
  const urgent = [];
  for (let i = firstEndingAfter(list, from); i < list.length && list[i].start <= from + span; i++) {
    const slice = list[i];
    const end = Math.max(xOf(slice.start + slice.length), xOf(slice.start) + 1);
    if (slice === selected || slice.kind === "error" || slice.details.findings || matching?.has(slice)) {
      urgent.push(slice);
    } else if (end >= covered + 1) {
      covered = end;
      drawSlice(slice, y);
    }
  }
  for (const slice of urgent) drawSlice(slice, y);
}

function drawSlice(slice, y) {
  const x = xOf(slice.start), w = Math.max(xOf(slice.start + slice.length) - x, 1);
  pen.globalAlpha = matching && !matching.has(slice) ? 0.25 : 1;
  pen.fillStyle = COLOURS[slice.details.findings ? "error" : slice.kind];
  pen.fillRect(x, y + 2, w > 3 ? w - 1 : w, ROW - 4);
  pen.fillStyle = "#fff";
  if (w > 30) pen.fillText(slice.name.slice(0, (w - 8) / 7), x + 4, y + 17);
  pen.globalAlpha = 1;
  if (slice === selected) pen.strokeRect(x, y + 2, w, ROW - 4);
}

function drawMemory({ memory, peak }, y) {
  pen.fillStyle = "#9fd0b0";
  memory.forEach(({ time, bytes }, i) => {
    const x = xOf(time), h = bytes / peak * (ROW - 4);
    pen.fillRect(x, y + ROW - 2 - h, xOf(memory[i + 1]?.time ?? Infinity) - x, h);
  });
  pen.fillStyle = INK;
  pen.fillText(`peak ${peak.toLocaleString("en")} bytes`, LABELS + 4, y + 17);
}

// They are 1, 2 or 5 times a power of ten apart.
function ticks() {
  const least = span * LEAST_TICK_PIXELS / Math.max(width(), 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= least);
  const [unit, name] = step >= 1e5 ? [1e6, "s"] : [1e3, "ms"];
  const decimals = Math.max(0, -Math.floor(Math.log10(step / unit) + 1e-9));
  const all = [];
  for (let count = Math.ceil((from - origin) / step); count * step < from - origin + span; count++) {
    all.push({ time: origin + count * step, label: `${(count * step / unit).toFixed(decimals)} ${name}` });
  }
  return all;
}

function draw() {
  const height = AXIS + rows.length * ROW;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.strokeStyle = INK;
  pen.lineWidth = 2;
  const axis = ticks();
  for (const { time, label } of axis) {
    pen.fillRect(xOf(time), 4, 1, AXIS - 6);
    pen.fillText(label, xOf(time) + 4, 15);
  }
  const labels = rows.map(row => row.label).join("; ");
  canvas.setAttribute("aria-label", `Ticks: ${axis.map(tick => tick.label).join(", ")}. Tracks: ${labels}.`);
  rows.forEach((row, i) => {
    const y = AXIS + i * ROW;
    pen.fillStyle = row.heading ? "#dde3ec" : "#f5f7fa";
    pen.fillRect(0, y + 1, canvas.clientWidth, ROW - 2);
    pen.fillStyle = INK;
    pen.fillText(row.label, row.heading ? 4 : 16, y + 17);
    if (row.slices) drawSlices(row.slices, y);
    if (row.memory) drawMemory(row, y);
  });
}

// Selects a slice, and brings it into view with some of its neighbours.
function reveal(slice) {
  if (slice.length < span / 200 || slice.start < from || slice.start > from + span) {
    span = Math.min(Math.max(slice.length * 20, 1), wholeSpan);
    from = Math.max(slice.start + slice.length / 2 - span / 2, origin);
  }
  select(slice);
}

let dragged = 0;
canvas.onpointerdown = () => { dragged = 0; };
canvas.onpointermove = event => {
  if (!event.buttons) return;
  dragged += Math.abs(event.movementX);
  from -= event.movementX / width() * span;
  draw();
};
canvas.onclick = event => {
  const list = rows[Math.floor((event.offsetY - AXIS) / ROW)]?.slices ?? [];
  const slice = list[firstEndingAfter(list, timeOf(event.offsetX - 2))];
  if (dragged < 4 && slice && slice.start <= timeOf(event.offsetX + 2)) select(slice);
};
canvas.onwheel = event => {
  event.preventDefault();
  const pivot = timeOf(event.offsetX), factor = Math.max(Math.exp(event.deltaY / 400), 1 / span);
  from = pivot - (pivot - from) * factor;
  span *= factor;
  draw();
};
element("whole").onclick = () => {
  from = origin;
  span = wholeSpan;
  draw();
};
onresize = draw;
