// The time axis that the plots share: its zoom, the ruler, the parts and subtasks, and the cursor.

import { byId, clamp, duration, make } from "./dom.js";
import { endOf, removedSpans } from "./marks.js";
import { cursor, player, seek, setPlaying } from "./player.js";
import { emit, on, state } from "./state.js";

const LEAST_FRAMES = 10, PIXELS_A_TICK = 70;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

/** The frames in view. Frame n covers the stretch from n to n + 1, and is drawn in its middle. */
export const view = { from: 0, to: 1 };

const percent = (position) => `${(100 * (position - view.from)) / (view.to - view.from)}%`;

function positionAt(event) {
  const { left, width } = byId("axis").getBoundingClientRect();
  return view.from + ((event.clientX - left) / width) * (view.to - view.from);
}

function setView(from, frames) {
  const { length } = state.details, shown = clamp(frames, Math.min(LEAST_FRAMES, length), length);
  view.from = clamp(from, 0, length - shown);
  view.to = view.from + shown;
  emit("zoom");
}

/** Magnifies the axis by a factor, around a position that stays where it is. */
export function zoom(factor, centre = cursor() + 0.5) {
  if (!state.details) return;
  const shown = view.to - view.from, frames = clamp(shown / factor, LEAST_FRAMES, state.details.length);
  setView(centre - ((centre - view.from) * frames) / shown, frames);
}

function block(className, { start, end }, text = "") {
  const node = make("div", { className, title: text }, text), from = Math.max(start, view.from);
  node.style.left = percent(from);
  node.style.width = percent(view.from + Math.min(end ?? state.details.length, view.to) - from);
  node.hidden = start >= view.to || (end ?? Infinity) <= view.from;
  return node;
}

function drawRuler() {
  const rate = state.episode.fps, shown = view.to - view.from;
  const least = (shown * PIXELS_A_TICK) / byId("axis").clientWidth;
  const steps = rate ? TICK_SECONDS.map((seconds) => seconds * rate) : [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
  const step = steps.find((own) => own >= least) ?? least, ticks = [];
  for (let at = Math.ceil(view.from / step); at * step < view.to; at++) {
    ticks.push(make("span", { style: `left: ${percent(at * step + 0.5)}` }, duration(at * step, rate, step < rate ? 1 : 0)));
  }
  byId("ruler").replaceChildren(...ticks);
}

function partBlock(part, at) {
  const { marks, fps, length, success } = state.episode, outcome = part.success ?? success;
  const words = [
    marks.drop ? "Dropped" : marks.parts.length > 1 && `Part ${at + 1}`,
    duration(endOf(part, length) - part.start, fps),
    { true: "success", false: "failure" }[outcome],
    part.split,
    part.task,
  ];
  return block(`part ${marks.drop ? "dropped" : { true: "success", false: "failure" }[outcome] ?? ""}`, part, words.filter(Boolean).join(" · "));
}

function drawSpans() {
  byId("timeline").classList.toggle("inactive", !state.details);
  if (!state.details) return;
  const { marks, suspicions, length } = state.episode;
  const timed = suspicions.filter(({ frames }) => frames).map(({ frames: [start, end] }) => ({ start, end }));
  drawRuler();
  byId("ruler").append(...timed.map((own) => block("suspicion", own)));
  byId("parts").replaceChildren(...marks.parts.map(partBlock));
  byId("subtasks").replaceChildren(...marks.subtasks.map((subtask) => block("subtask", subtask, subtask.text)));
  byId("shades").replaceChildren(
    ...timed.map((own) => block("suspicion", own)), ...removedSpans(marks, length).map((own) => block("removed", own)));
  drawCursors();
}

function drawCursors() {
  const { result, shown } = player;
  byId("cursor").style.left = percent(state.frame + 0.5);
  byId("result-cursor").hidden = !(result && shown);
  if (result && shown) byId("result-cursor").style.left = percent(result.rows[shown.step] + 0.5);
}

let followedFrame = null;

/** When the cursor moves out of view, the view turns the page. */
function followCursor() {
  if (!state.details) return;
  const shown = view.to - view.from, hasMoved = state.frame !== followedFrame;
  followedFrame = state.frame;
  if (hasMoved && state.frame + 0.5 > view.to) setView(state.frame - 0.1 * shown, shown);
  if (hasMoved && state.frame + 0.5 < view.from) setView(state.frame - 0.9 * shown, shown);
  drawCursors();
}

function scrub(area) {
  const isOnAxis = (event) => state.details && event.clientX >= byId("axis").getBoundingClientRect().left;
  const frameAt = (event) => Math.floor(clamp(positionAt(event), view.from + 0.5, view.to - 0.5));
  area.onpointerdown = (event) => {
    if (event.button || !isOnAxis(event)) return;
    area.setPointerCapture(event.pointerId);
    setPlaying(false);
    seek(frameAt(event));
  };
  area.onpointermove = (event) => {
    byId("pointer").hidden = !isOnAxis(event);
    if (!state.details) return;
    byId("pointer").style.left = percent(frameAt(event) + 0.5);
    if (area.hasPointerCapture(event.pointerId)) seek(frameAt(event));
  };
  area.onpointerleave = () => (byId("pointer").hidden = true);
}

/** The wheel zooms over the ruler, and anywhere with Ctrl or as a pinch. Sideways it pans. Else it scrolls the plots. */
function onWheel(event) {
  if (!state.details) return;
  const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
  const shown = view.to - view.from;
  if (sideways) setView(view.from + (sideways * shown) / byId("axis").clientWidth, shown);
  else if (event.ctrlKey || event.metaKey || event.target.closest("#axis")) {
    zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 120), positionAt(event));
  } else return;
  event.preventDefault();
}

export function startTimeline() {
  scrub(byId("timeline-content"));
  byId("timeline").addEventListener("wheel", onWheel, { passive: false });
  new ResizeObserver(() => emit("zoom")).observe(byId("timeline"));
  on("episode", () => (state.details ? setView(0, Infinity) : drawSpans()));
  on("zoom marks suspects", drawSpans);
  on("frame plan", followCursor);
}
