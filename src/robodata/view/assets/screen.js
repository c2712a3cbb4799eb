// The area of the cameras: their layout, the caption over them, and the message that stands in for them.

import { byId, clamp, make } from "./dom.js";
import { partAt, subtaskAt } from "./marks.js";
import { on, state } from "./state.js";

const stages = new Map(); // by the id of their box
let enlarged = null; // the key of the camera that is shown alone

export function mount(id, stage) {
  stages.set(id, stage);
  byId(id).replaceChildren(...(stage?.tiles.map((tile) => tile.figure) ?? []));
  byId(id).hidden = !stage?.tiles.length;
  fit();
}

/** Covers the cameras with a message. The kinds are "loading", "empty" and "error"; none uncovers them. */
export function showMessage(kind, title, text) {
  Object.assign(byId("message"), { hidden: !kind, className: kind ?? "" });
  byId("message").replaceChildren(make("h3", {}, title), make("p", {}, text));
}

function fit() {
  // The result stands beside a single camera, and under several.
  byId("screen").classList.toggle("side-by-side", enlarged !== null || stages.get("cameras")?.tiles.length === 1);
  for (const [id, stage] of stages) stage?.fit(byId(id), enlarged);
}

function drawCaption() {
  const marks = state.details && state.episode.marks;
  const removal = marks && (marks.drop ? "Dropped" : !partAt(marks, state.frame) && "Cut away");
  const text = removal || (marks && subtaskAt(marks, state.frame)?.text) || "";
  Object.assign(byId("caption"), { textContent: text, hidden: !text, className: removal ? "removed" : "" });
}

function resizeByDragging(divider) {
  const setShare = (share) => byId("screen").style.setProperty("--share", clamp(share, 0.1, 0.75));
  if (localStorage.screenShare) setShare(Number(localStorage.screenShare));
  divider.onpointerdown = (event) => divider.setPointerCapture(event.pointerId);
  divider.onpointermove = (event) => {
    if (!divider.hasPointerCapture(event.pointerId)) return;
    setShare((localStorage.screenShare = (event.clientY - byId("screen").offsetTop) / innerHeight));
  };
}

export function startScreen() {
  byId("screen").onclick = (event) => {
    const figure = event.target.closest("figure");
    if (figure) enlarged = enlarged === null ? figure.dataset.camera : null;
    fit();
  };
  new ResizeObserver(fit).observe(byId("screen"));
  resizeByDragging(byId("divider"));
  on("frame marks episode", drawCaption);
}
