// The edits, as the keys and buttons make them: on the chosen episode, at the cursor.

import { ask, toast } from "./dialogs.js";
import { openEpisode, sourceTask } from "./episode.js";
import * as marking from "./marks.js";
import { cursor, seek, setPlaying } from "./player.js";
import { setMarks, travel } from "./saving.js";
import { state } from "./state.js";

/** `change` gets the marks, the cursor's frame and the episode's length, and returns the new marks. */
function edit(change) {
  if (!state.episode) return;
  try {
    setMarks(state.episode, change(state.episode.marks, cursor(), state.episode.length), cursor());
  } catch (error) {
    if (!(error instanceof marking.Refusal)) throw error;
    toast(error.message);
  }
}

/** For the edits that need frames, which an episode lacks while it loads or if it cannot be read. */
function editFrames(change) {
  if (state.details) edit(change);
  else toast("This episode has no frames on screen to cut or label.");
}

export const decide = (drop) => edit((marks) => ({ ...marks, drop }));
export const toggleDecision = (drop) => edit((marks) => ({ ...marks, drop: marks.drop === drop ? null : drop }));
export const setStart = () => editFrames(marking.withStart);
export const setEnd = () => editFrames(marking.withEnd);
export const split = () => editFrames(marking.withSplit);
export const removePart = () => editFrames(marking.withoutPart);
export const keepOnly = ([start, end]) => editFrames((marks, _, length) => marking.within(marks, start, end, length));
export const clear = () => edit(() => marking.UNMARKED);

export function toggleSuccess(success) {
  edit((marks, frame) => {
    const isSet = marking.partNear(marks, frame).success === success;
    return marking.withLabel(marks, frame, { success: isSet ? null : success });
  });
}

const usedTexts = (textsOf) => state.episodes.flatMap(({ marks }) => textsOf(marks)).filter(Boolean);

export function editTask() {
  if (!state.episode) return;
  setPlaying(false);
  const { marks, number } = state.episode, frame = cursor(), part = marking.partNear(marks, frame);
  const which = marks.parts.length > 1 ? `part ${marks.parts.indexOf(part) + 1} of ` : "";
  const original = sourceTask(frame), isUniform = (state.details?.tasks.length ?? 1) === 1;
  ask({
    question: `Task of ${which}episode ${number}`,
    hint: "An empty text restores the source's task.",
    value: part.task ?? original,
    suggestions: [...usedTexts((own) => own.parts.map(({ task }) => task)), ...state.dataset.tasks.filter(Boolean)],
  }, (text) => {
    const task = text && !(isUniform && text === original) ? text : null;
    edit((own) => marking.withLabel(own, frame, { task }));
  });
}

export function editSubtask() {
  if (!state.details) return;
  setPlaying(false);
  const { marks, length } = state.episode, subtask = marking.subtaskFor(marks, cursor(), length);
  ask({
    question: `Subtask from frame ${subtask.start} to ${marking.endOf(subtask, length) - 1}`,
    hint: subtask.text ? "An empty text removes it." : "",
    value: subtask.text,
    suggestions: usedTexts((own) => own.subtasks.map(({ text }) => text)),
  }, (text) => edit((own) => marking.withSubtask(own, subtask, text)));
}

/** Undoes or redoes a change, and goes to where it was made. */
export function revert(direction) {
  const change = travel(direction);
  if (!change) return;
  if (change.episode === state.episode) seek(change.frame);
  else openEpisode(change.episode, change.frame);
}
