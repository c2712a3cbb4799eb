// The clock. The cursor moves only when the images of its row are drawn, so it always says what is on screen.
// A position is { row, step }: a row of the episode, and one of the previewed arm's result.

import { clamp, lastAtMost } from "./dom.js";
import { emit, state } from "./state.js";

const AHEAD = 12; // positions that are decoded before they are due
const ASSUMED_FPS = 30, MOST_DRAWS_A_SECOND = 60;

export const SPEEDS = [0.1, 0.25, 0.5, 1, 1.5, 2, 4, 8];
export const player = { isPlaying: false, speed: 1, shown: null, result: null };

let stage = null;
let awaited = null; // the position that a seek is waiting for
let queued = null; // that of the latest seek, which follows it; so scrubbing shows images on the way
let due = 0; // when the next position is to be shown
let isScheduled = false;

/** The row that edits apply to: the one on screen, or the one that is on its way there. */
export const cursor = () => (queued ?? awaited ?? player.shown)?.row ?? 0;

export const isSeeking = () => awaited !== null;

/** Shows another episode's stage from `row` on, or nothing. */
export function setStage(newStage, row = 0) {
  setResult(null);
  stage?.close();
  stage = newStage;
  player.shown = awaited = queued = null;
  player.isPlaying = false;
  if (!stage) return;
  stage.onProgress = schedule;
  seek(row);
}

/** Plays an arm's result, { stage, rows }, beside the original. Null ends that. */
export function setResult(result) {
  player.result?.stage.close();
  player.result = result;
  if (!result) return;
  result.stage.onProgress = schedule;
  const row = cursor();
  awaited = queued = null;
  seek(row);
}

export function seek(wanted) {
  if (!stage) return;
  const row = clamp(Math.round(wanted), 0, state.details.length - 1);
  const position = { row, step: player.result ? lastAtMost(player.result.rows, row) : 0 };
  if (awaited) queued = position;
  else startSeek(position);
  emit("frame");
}

export function setPlaying(isPlaying) {
  if (!stage) return;
  if (isPlaying && cursor() === state.details.length - 1) seek(0);
  player.isPlaying = isPlaying;
  due = performance.now();
  schedule();
  emit("frame");
}

function startSeek(position) {
  awaited = position;
  stage.retry();
  player.result?.stage.retry();
  prepare(position);
  schedule();
}

const fps = () => (state.episode.fps ?? ASSUMED_FPS) * player.speed;
const stride = () => (player.isPlaying ? Math.ceil(fps() / MOST_DRAWS_A_SECOND) : 1);

function after({ row, step }, strides) {
  const lastStep = (player.result?.rows.length ?? 1) - 1, frames = strides * stride();
  return { row: Math.min(row + frames, state.details.length - 1), step: Math.min(step + frames, lastStep) };
}

function prepare(position) {
  const coming = Array.from({ length: AHEAD }, (_, at) => after(position, at));
  stage.want(coming.map(({ row }) => row));
  player.result?.stage.want(coming.map(({ step }) => player.result.rows[step]));
}

function isReady({ row, step }) {
  return stage.isReady(row) && (player.result?.stage.isReady(player.result.rows[step]) ?? true);
}

function draw(position) {
  stage.draw(position.row);
  player.result?.stage.draw(player.result.rows[position.step]);
  player.shown = position;
  state.frame = position.row;
  if (position.row === state.details.length - 1 && !awaited) player.isPlaying = false;
  emit("frame");
}

function schedule() {
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame((now) => {
    isScheduled = false;
    if (awaited) finishSeek(now);
    else if (player.isPlaying) advance(now);
    if (player.isPlaying) schedule();
  });
}

function finishSeek(now) {
  if (!isReady(awaited)) return;
  const position = awaited;
  [awaited, queued] = [queued, null];
  due = now + (1000 * stride()) / fps();
  draw(position);
  if (awaited) startSeek(awaited);
}

/** Shows the latest position that is due and decoded. If none is decoded, time waits for it. */
function advance(now) {
  const interval = (1000 * stride()) / fps();
  let strides = 0;
  while (due <= now + interval / 10 && strides < AHEAD && isReady(after(player.shown, strides + 1))) {
    strides += 1;
    due += interval;
  }
  due = Math.max(due, now - interval);
  if (strides) draw(after(player.shown, strides));
  prepare(player.shown);
}
