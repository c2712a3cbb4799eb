// Shows each change of marks at once, saves it in the background, and can take it back.

import { getJson } from "./api.js";
import { toast } from "./dialogs.js";
import { byId, count } from "./dom.js";
import { emit, state } from "./state.js";

const RETRY_MS = 2000;
const history = { undo: [], redo: [] }; // of { episode, marks, frame }
const unsaved = new Map(); // each episode whose marks the file lacks, and those that the file has
let isSaving = false;

export function setMarks(episode, marks, frame) {
  if (JSON.stringify(marks) === JSON.stringify(episode.marks)) return;
  history.undo.push({ episode, marks: episode.marks, frame });
  history.redo.length = 0;
  apply(episode, marks);
}

/** Undoes or redoes the last change, and returns where it was made. */
export function travel(direction) {
  const change = history[direction].pop();
  if (!change) return toast(`There is nothing to ${direction}.`);
  history[direction === "undo" ? "redo" : "undo"].push({ ...change, marks: change.episode.marks });
  apply(change.episode, change.marks);
  return change;
}

export function showSaved(text = `Marks are saved to ${state.dataset.edits}`, className = "") {
  Object.assign(byId("saved"), { textContent: text, title: text, className });
}

function apply(episode, marks) {
  if (!unsaved.has(episode)) unsaved.set(episode, episode.marks);
  episode.marks = marks;
  emit("marks");
  saveAll();
}

async function saveAll() {
  if (isSaving) return;
  isSaving = true;
  showSaved("Saving…", "busy");
  let refusal = null;
  while (unsaved.size) {
    const [episode] = unsaved.keys();
    try {
      await save(episode);
    } catch (error) {
      if (error.refused) {
        refusal = `Not saved: ${error.message}`;
        episode.marks = unsaved.get(episode);
        unsaved.delete(episode);
        toast(refusal);
        emit("marks");
      } else {
        showSaved(`The server does not answer. The marks of ${count(unsaved.size, "episode")} wait to be saved.`, "failed");
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }
  showSaved(refusal ?? `Saved to ${state.dataset.edits}`, refusal ? "failed" : "done");
  isSaving = false;
}

async function save(episode) {
  const { marks, number } = episode, { dataset, versions } = state.dataset;
  const address = `episodes/${number}/marks?dataset=${dataset}&version=${versions[number] ?? ""}`;
  const saved = await getJson(address, { method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify(marks) });
  versions[number] = saved.version;
  if (episode.marks === marks) unsaved.delete(episode);
  else unsaved.set(episode, marks);
}

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
