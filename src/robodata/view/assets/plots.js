// The plots under the timeline: one lane a joint, with its value at the cursor.

import { brief, byId, clamp, make, option, span } from "./dom.js";
import { choiceOf, choices, extent, lanesFor } from "./lanes.js";
import { on, state } from "./state.js";
import { view } from "./timeline.js";

const LEAST_HEIGHT = 36, MOST_HEIGHT = 160, PADDING = 4;
const PIXELS_A_DOT = 8; // from which single frames are marked
let chosen = null; // what the user last chose to plot
let lanes = [];

const tinted = (colour, text = "") => make("span", { style: `color: var(${colour})` }, text);

/** Fetches what is to be plotted of an episode into `details.plots`. */
export async function loadLanes(number, details) {
  const offered = choices(details).map(([value]) => value), choice = offered.includes(chosen) ? chosen : offered[0];
  const without = (remark) => ({ lanes: [], legend: [], remarks: [remark] });
  const request = (details.plotRequest = { chosen });
  const plots = choice ? await lanesFor(number, details, choice).catch((error) => without(error.message)) : without("There are no numbers to plot.");
  if (details.plotRequest === request) details.plots = { ...plots, choice };
}

async function plot(choice) {
  const { episode, details } = state;
  chosen = choice;
  await loadLanes(episode.number, details);
  if (details === state.details) build();
}

/** Scrolls to the lane of a feature's column, and makes it stand out. */
export async function revealColumn(key, column) {
  const choice = choiceOf(state.details, key);
  if (choice !== state.details.plots.choice) await plot(choice);
  const found = lanes.find(({ series }) => series.some((own) => own.key === key && own.column === column));
  for (const lane of lanes) lane.node.classList.toggle("revealed", lane === found);
  found?.node.scrollIntoView({ block: "nearest" });
}

function build() {
  const { details } = state;
  if (!details) return;
  if (details.plotRequest.chosen !== chosen) return plot(chosen); // it was loaded ahead, before the choice changed
  lanes = details.plots.lanes.map((lane) => {
    const canvas = make("canvas"), readouts = lane.series.map(({ colour }) => tinted(colour));
    const name = make("span", { className: "cut", title: [lane.name, lane.title].filter(Boolean).join(": ") }, lane.name);
    const node = make("div", { className: "lane" }, make("div", { className: "gutter" }, name, make("output", {}, ...readouts)), canvas);
    return { ...lane, canvas, readouts, node };
  });
  byId("plotted").replaceChildren(...choices(details).map(([value, label]) => option(value, label)));
  byId("plotted").value = details.plots.choice;
  byId("legend").replaceChildren(...details.plots.legend.map(([text, colour]) => tinted(colour, text)));
  byId("lanes").replaceChildren(...lanes.map(({ node }) => node), ...details.plots.remarks.map((text) => span("remark", text)));
  drawLanes();
  drawReadouts();
}

function drawLanes() {
  if (!state.details) return;
  const room = byId("timeline").clientHeight - byId("tracks").offsetHeight - 26 * state.details.plots.remarks.length;
  const height = clamp(Math.floor(room / (lanes.length || 1)), LEAST_HEIGHT, MOST_HEIGHT);
  byId("lanes").style.setProperty("--height", `${height}px`);
  const size = { width: byId("axis").clientWidth, height: height - 1 }, style = getComputedStyle(byId("lanes"));
  for (const lane of lanes) drawLane(lane, size, (name) => style.getPropertyValue(name));
}

function drawLane({ canvas, series, range, isOverlaid }, { width, height }, colourOf) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const from = Math.max(0, Math.floor(view.from) - 1), to = Math.min(state.details.length, Math.ceil(view.to) + 1);
  const [low, high] = range ?? extent(series, from, to), perFrame = width / (view.to - view.from);
  const x = (frame) => (frame + 0.5 - view.from) * perFrame;
  const y = (value) => (high > low ? height - PADDING - ((value - low) / (high - low)) * (height - 2 * PADDING) : height / 2);
  for (const [at, { values, colour }] of [...series.entries()].reverse()) {
    Object.assign(context, { strokeStyle: colourOf(colour), lineWidth: at && !isOverlaid ? 1 : 1.5, lineJoin: "round" });
    context.stroke(line(values, from, to, x, y));
    context.fillStyle = colourOf("--bad");
    for (let frame = from; frame < to; frame++) if (!Number.isFinite(values[frame])) context.fillRect(x(frame) - 1, 0, 2, height);
    context.fillStyle = colourOf(colour);
    if (perFrame >= PIXELS_A_DOT) for (let frame = from; frame < to; frame++) dot(context, x(frame), y(values[frame]), 2);
  }
  context.fillStyle = colourOf("--arm");
  for (const { values } of isOverlaid ? series : series.slice(0, 1)) drawKept(context, values, x, y, width);
}

/** Where many frames share a pixel, their lowest and highest values are drawn, so that no spike is lost. */
function line(values, from, to, x, y) {
  const path = new Path2D(), group = Math.max(1, Math.floor(1 / (x(1) - x(0))));
  let isDown = false;
  for (let frame = from; frame < to; frame += group) {
    const [low, high] = extent([{ values }], frame, Math.min(frame + group, to));
    if (low <= high) {
      path[isDown ? "lineTo" : "moveTo"](x(frame), y(low));
      if (high > low) path.lineTo(x(frame), y(high));
    }
    isDown = low <= high;
  }
  return path;
}

/** Marks the frames that the previewed arm keeps: at most one a pixel. */
function drawKept(context, values, x, y, width) {
  let drawnAt = -1;
  for (const position of state.plan?.positions ?? []) {
    if (x(position) < drawnAt + 1 || x(position) > width) continue;
    const before = values[Math.floor(position)], after = values[Math.ceil(position)];
    dot(context, (drawnAt = x(position)), y(before + (after - before) * (position % 1)), 2.2);
  }
}

function dot(context, x, y, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
}

function drawReadouts() {
  if (!state.details) return;
  for (const { series, readouts, isOverlaid } of lanes) {
    series.forEach(({ values, name }, at) => {
      const value = values[state.frame] ?? NaN;
      readouts[at].textContent = isOverlaid ? name : Math.abs(value) >= 1e4 ? value.toFixed(0) : brief(value);
    });
  }
}

export function startPlots() {
  byId("plotted").onchange = () => state.details && plot(byId("plotted").value);
  on("episode", build);
  on("zoom plan theme", drawLanes);
  on("frame", drawReadouts);
}
