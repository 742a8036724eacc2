// Fills the panels below the chart, and searches. Whatever a trace says goes in as text.
const COLUMNS = 32, CELL_PIXELS = 9, LEVELS = 16, MOST_STRAGGLERS = 8;
const SPECIAL_COLOURS = { N: "#e01e1e", I: "#ffb000" };
const kernelNames = [];
for (const [name, totals] of Object.entries(data.kernels)) kernelNames[totals.number] = name;

function make(tag, ...contents) {
  const made = document.createElement(tag);
  made.append(...contents);
  return made;
}

function fill(table, lines, isHeading) {
  const row = (line, i) => make("tr", ...line.map((content, j) => make(isHeading(i, j) ? "th" : "td", content)));
  table.replaceChildren(...lines.map(row));
}

// A click on the summary unfolds the whole name.
const folded = (summary, whole) => make("details", make("summary", summary), whole);

function figure(title, { cells, range, nans, infinities }) {
  const picture = make("canvas");
  picture.width = Math.min(cells.length, COLUMNS);
  picture.height = Math.ceil(cells.length / COLUMNS);
  picture.style.width = `${picture.width * CELL_PIXELS}px`;
  const brush = picture.getContext("2d");
  [...cells].forEach((cell, i) => {
    const level = (cell.charCodeAt(0) - "a".charCodeAt(0)) / (LEVELS - 1);
    brush.fillStyle = SPECIAL_COLOURS[cell] ?? `hsl(212 60% ${90 - 68 * level}%)`;
    brush.fillRect(i % COLUMNS, Math.floor(i / COLUMNS), 1, 1);
  });
  const facts = [];
  if (range) facts.push(range.map(value => Number(value.toPrecision(4))).join(" to "));
  if (nans) facts.push(`NaNs, in red: ${nans}`);
  if (infinities) facts.push(`infinities, in yellow: ${infinities}`);
  return make("figure", picture, make("figcaption", `${title}: ${facts.join("; ")}`));
}

function tensor({ name, element, is_type_known, drawn, elements, before, after }) {
  const type = is_type_known ? element : `read as ${element}`;
  const part = drawn < elements ? `, the first ${drawn}` : "";
  const figures = after ? [figure("before", before), figure("after", after)] : [figure("unchanged", before)];
  return make("div", make("h3", `${name}: ${elements} elements, ${type}${part}`), ...figures);
}

function select(slice) {
  selected = slice;
  element("name").textContent = slice.name;
  const { findings, operator, stack, tensors, kernel, ...rest } = slice.details;
  const whole = kernelNames[kernel] ?? slice.name;
  const facts = {
    findings, operator, stack: stack?.join("\n"), "forward pass": null, ...rest,
    microseconds: slice.length.toFixed(1),
    "whole name": whole === slice.name ? null : folded("show", whole),
  };
  const known = Object.entries(facts).filter(([, value]) => value !== null && value !== undefined);
  fill(element("details"), known, (_, column) => column === 0);
  element("tensors").replaceChildren(...(tensors ?? []).map(tensor));
  draw();
}

// On a long run's page it may lie within the bar of an earlier one.
function goToLaunch(number) {
  const slice = slices.find(it => it.details.launch === number) ?? slices.findLast(it => (it.details.launch ?? Infinity) < number);
  if (slice) reveal(slice);
}

// Each trace of a job counts its launches from 0, so the message tells them apart.
function goToFinding({ launch, position, message }) {
  const isAt = ({ details }) => launch === null ? details.goto === position : details.launch === launch;
  const slice = slices.find(it => isAt(it) && it.details.findings?.includes(message));
  if (slice) reveal(slice);
}

// Goes to the next match after the selected one, or with `step` -1 to the one before it.
function search(step) {
  const wanted = element("search").value.toLowerCase();
  const matches = slice => {
    const { kernel, operator, stack, findings } = slice.details;
    return [slice.name, kernelNames[kernel], operator, findings, ...stack ?? []].some(it => it?.toLowerCase().includes(wanted));
  };
  const found = wanted ? slices.filter(matches).sort((one, other) => one.start - other.start) : [];
  matching = wanted ? new Set(found) : null;
  const index = step ? (found.indexOf(selected) + step + found.length) % found.length : 0;
  const place = found.length ? `${index + 1} of ${found.length}; Enter for the next` : "no match";
  element("matches").textContent = wanted ? place : "";
  if (found.length) reveal(found[index]); else draw();
}

function fillKernels() {
  const totals = Object.entries(data.kernels).sort(([, one], [, other]) => other.microseconds - one.microseconds);
  const line = ([name, it]) => [
    name === it.short_name ? name : folded(it.short_name, name),
    it.launches, (it.microseconds / 1000).toFixed(2), it.warp_instructions || "unknown",
    ...[it.divergent_instructions, it.loaded_bytes, it.stored_bytes].map(count => count ?? "unknown"),
  ];
  const heading = ["kernel", "launches", "ms", "warp instructions", "divergent", "bytes loaded", "bytes stored"];
  fill(element("kernels"), [heading, ...totals.map(line)], row => row === 0);
}

function fillStragglers() {
  if (!data.stragglers.length) return;
  element("late").textContent = "Who kept the others waiting";
  const lines = data.stragglers.slice(0, MOST_STRAGGLERS).map(it => [it.ranks, it.times_last, (it.microseconds_late / 1000).toFixed(2)]);
  fill(element("stragglers"), [["", "times last", "ms late, in all"], ...lines], row => row === 0);
}

function fillFindings() {
  element("caveats").textContent = data.caveats.join(". ");
  element("found").textContent = data.findings.length ? "Findings" : "";
  const lines = data.findings.map(it => [it.kind, it.site ?? "", it.message, `goto ${it.position}`]);
  fill(element("findings"), lines, (_, column) => column === 0);
  data.findings.forEach((finding, i) => { element("findings").rows[i].onclick = () => goToFinding(finding); });
}

element("launch").oninput = event => goToLaunch(event.target.valueAsNumber);
element("search").oninput = () => search(0);
element("search").onkeydown = event => { if (event.key === "Enter") search(event.shiftKey ? -1 : 1); };
fillKernels();
fillStragglers();
fillFindings();
draw();
const asked = decodeURIComponent(location.hash.slice(1));
if (/^\d+$/.test(asked)) {
  goToLaunch(Number(asked));
} else if (asked) {
  element("search").value = asked;
  search(0);
} else if (data.findings.length) {
  goToFinding(data.findings[0]);
}
