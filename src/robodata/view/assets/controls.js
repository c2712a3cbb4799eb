// The episode's heading and the bar of playback controls.

import { showSheet } from "./dialogs.js";
import { byId, count, duration, make, option, span, whole } from "./dom.js";
import { sourceTask } from "./episode.js";
import { partNear } from "./marks.js";
import { SPEEDS, isSeeking, player } from "./player.js";
import { on, state } from "./state.js";

const buttonFor = (command) => document.querySelector(`[data-command=${command}]`);

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function drawHeading() {
  const { episode, frame } = state;
  if (!episode) return;
  const { marks } = episode, part = partNear(marks, frame), success = part.success ?? episode.success;
  setText("title", `Episode ${episode.number}`);
  setText("task", part.task ?? (sourceTask(frame) || "No task"));
  byId("task").classList.toggle("edited", part.task !== null);
  const pressed = { keep: marks.drop === false, drop: marks.drop === true, success: success === true, failure: success === false };
  for (const [command, isPressed] of Object.entries(pressed)) buttonFor(command).ariaPressed = isPressed;
}

function drawPosition() {
  const { details, episode, frame } = state, position = byId("position"), isShown = details && player.shown;
  byId("play").ariaPressed = player.isPlaying;
  position.ariaBusy = !isShown || isSeeking();
  position.dataset.frame = isShown ? frame : "";
  position.replaceChildren(...(isShown ? [
    make("b", {}, whole(frame)), span("quiet", ` / ${whole(details.length - 1)}`), span("time", episode.fps ? duration(frame, episode.fps, 2) : ""),
  ] : []));
}

function notes() {
  const { episode, details, scan } = state;
  const rate = episode.fps ? [] : ["The source has no frame rate, so it is played at 30 fps; --src-fps sets one."];
  return [...new Set([...(details?.notices ?? []), ...rate, ...scan.dead, ...episode.source.notices])];
}

function drawNotes() {
  if (!state.episode) return;
  const { id, source } = state.episode, number = notes().length;
  const words = [
    state.dataset.sources.length > 1 && source.shortName,
    id !== `episode ${state.episode.number}` && id,
    number && count(number, "note"),
  ];
  setText("notes-button", words.filter(Boolean).join(" · "));
}

export function showNotes() {
  if (!state.episode) return;
  const texts = notes().length ? notes() : ["The reader has no notes on this episode."];
  showSheet(state.details?.where ?? state.episode.id, "notes", texts.map((text) => make("p", {}, text)));
}

export function changeSpeed(steps) {
  byId("speed").value = player.speed = SPEEDS[SPEEDS.indexOf(player.speed) + steps] ?? player.speed;
}

export function startControls() {
  byId("speed").append(...SPEEDS.map((speed) => option(speed, `${speed}×`)));
  byId("speed").onchange = () => (player.speed = Number(byId("speed").value));
  changeSpeed(0);
  on("episode frame marks", drawHeading);
  on("episode frame", drawPosition);
  on("episode suspects", drawNotes);
}
