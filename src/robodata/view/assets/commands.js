// Every command, with its keys. The key handler, the buttons and the help are all made from this one table.

import { changeSpeed, showNotes } from "./controls.js";
import { showSheet, toast } from "./dialogs.js";
import { byId, make, span } from "./dom.js";
import * as editing from "./editing.js";
import { autoplay, openEpisode } from "./episode.js";
import { neighbour } from "./list.js";
import { cursor, player, seek, setPlaying } from "./player.js";
import { emit, state } from "./state.js";
import { acceptCuts, severity, showNextReason } from "./suspects.js";
import { zoom } from "./timeline.js";

// By name: the keys, what the help says, and what it does.
const GROUPS = {
  Play: {
    play: [["Space"], "Play or pause", () => setPlaying(!player.isPlaying)],
    back: [["←"], "One frame back", () => step(-1)],
    forward: [["→"], "One frame on", () => step(1)],
    secondBack: [["Shift ←"], "One second back", () => step(-second())],
    secondOn: [["Shift →"], "One second on", () => step(second())],
    first: [["Home"], "First frame", () => step(-Infinity)],
    last: [["End"], "Last frame", () => step(Infinity)],
    slower: [[","], "Slower", () => changeSpeed(-1)],
    faster: [["."], "Faster", () => changeSpeed(1)],
    zoomIn: [["+", "="], "Zoom the plots in", () => zoom(2)],
    zoomOut: [["-"], "Zoom the plots out", () => zoom(0.5)],
    zoomFit: [["0"], "Show the whole episode", () => zoom(1e-9)],
    autoplay: [["P"], "Play episodes as they open, or not", toggleAutoplay],
  },
  Review: {
    next: [["↓"], "Next episode", () => go(1)],
    previous: [["↑"], "Previous episode", () => go(-1)],
    keepAndNext: [["Enter"], "Keep (unless dropped), next", keepAndGoOn],
    nextSuspect: [["N"], "Next suspect", () => go(1, severity)],
    previousSuspect: [["Shift N"], "Previous suspect", () => go(-1, severity)],
    reason: [["R"], "Go to the next reason's moment", showNextReason],
    keep: [["K"], "Keep", () => editing.toggleDecision(false)],
    drop: [["D"], "Drop", () => editing.toggleDecision(true)],
    success: [["S"], "Success", () => editing.toggleSuccess(true)],
    failure: [["F"], "Failure", () => editing.toggleSuccess(false)],
    search: [["/"], "Search", () => byId("search").select()],
    notes: [["M"], "Notes from the reader", showNotes],
    help: [["?"], "These keys", showHelp],
  },
  Edit: {
    start: [["I", "["], "Start at this frame", editing.setStart],
    end: [["O", "]"], "End with this frame", editing.setEnd],
    split: [["C"], "Split here, or join again", editing.split],
    removePart: [["X", "Delete"], "Cut away this part", editing.removePart],
    acceptCuts: [["A"], "Cut the idle start or end", acceptCuts],
    task: [["T"], "Edit the task", editing.editTask],
    subtask: [["L"], "Label the subtask that ends here", editing.editSubtask],
    clear: [["Shift X"], "Clear the episode's marks", editing.clear],
    undo: [["Z", "Ctrl Z"], "Undo", () => editing.revert("undo")],
    redo: [["Shift Z", "Ctrl Shift Z"], "Redo", () => editing.revert("redo")],
  },
};
const COMMANDS = Object.assign({
  theme: [[], "Light or dark", toggleTheme],
  copy: [[], "Copy the command that applies the marks", copyCommand],
}, ...Object.values(GROUPS));
const REPEATED = /[←→↑↓+=-]/; // holding another key does not repeat its command
const KEY_NAMES = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

const second = () => Math.max(1, Math.round(state.episode?.fps ?? 30));

function step(frames) {
  setPlaying(false);
  seek(cursor() + frames);
}

function go(direction, passes) {
  const episode = neighbour(direction, passes);
  if (episode) openEpisode(episode);
  else toast(`There is no ${direction > 0 ? "later" : "earlier"} ${passes ? "suspect" : "episode"} in the list.`);
}

function keepAndGoOn() {
  if (state.episode?.marks.drop === null) editing.decide(false);
  go(1);
}

function toggleAutoplay() {
  autoplay.isOn = !autoplay.isOn;
  toast(autoplay.isOn ? "Episodes play as they open." : "Episodes open paused.");
}

function toggleTheme() {
  const root = document.documentElement;
  localStorage.theme = root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  emit("theme");
}

function copyCommand() {
  getSelection().selectAllChildren(byId("command"));
  navigator.clipboard?.writeText(state.dataset.command).then(() => toast("The command is copied."), () => {});
}

function showHelp() {
  const line = ([[key], text]) => make("p", {}, span("", text), make("kbd", {}, key));
  const groups = Object.entries(GROUPS).map(([title, own]) => make("section", {}, make("h4", {}, title), ...Object.values(own).map(line)));
  const mouse = "Drag over the plots to scrub. The wheel zooms over the ruler, or with Ctrl, and pans with Shift. Click a camera to enlarge it.";
  showSheet("Keys", "keys", [...groups, span("quiet", mouse)]);
}

/** Names a key as the table does. Shift is part of a symbol such as "?", and so is not named with one. */
function keyName({ key, shiftKey, ctrlKey, metaKey, altKey }) {
  const isLetter = /^[a-z]$/i.test(key), name = KEY_NAMES[key] ?? (isLetter ? key.toUpperCase() : key);
  const isSymbol = key.length === 1 && !isLetter, isAltGraph = isSymbol && altKey;
  return [(ctrlKey || metaKey) && !isAltGraph && "Ctrl", altKey && !isAltGraph && "Alt", shiftKey && !isSymbol && "Shift", name]
    .filter(Boolean).join(" ");
}

function onKey(event) {
  if (!event.key || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, select")) {
    if (["Escape", "Enter"].includes(event.key)) event.target.blur();
    return;
  }
  const name = keyName(event), command = Object.values(COMMANDS).find(([keys]) => keys.includes(name));
  if (!command || (event.target.matches("button") && ["Space", "Enter"].includes(name))) return;
  event.preventDefault();
  if (!event.repeat || REPEATED.test(name)) command[2]();
}

export function startCommands() {
  for (const button of document.querySelectorAll("[data-command]")) {
    const [[key], text, run] = COMMANDS[button.dataset.command];
    Object.assign(button, { title: key ? `${text} (${key})` : text, onclick: () => run() });
    if (button.closest(".group")) button.append(make("kbd", {}, key));
  }
  addEventListener("keydown", onKey);
  // After the mouse has been used, the keys go on working: nothing but a text field keeps the focus.
  addEventListener("mousedown", ({ target }) => target.closest("input, select, dialog") || document.activeElement.blur());
  addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
  addEventListener("change", ({ target }) => target.closest("dialog") || target.blur());
}
