// What the modules share, and the events by which they learn that it has changed.

export const state = {
  dataset: null,
  episodes: [], // as listed: { number, id, length, task, success, source, fps, marks, suspicions }
  episode: null, // the chosen one of those
  details: null, // what the server says of it, once it has loaded
  frame: 0, // the row that is on screen
  scan: { stage: "motion", done: 0, dead: [] },
  plan: null, // of the previewed arm: { name, positions, rows }
};

const listeners = new Map();

/** The events: "episode" (chosen, or loaded), "started" (first drawn), "frame", "marks", "suspects", "plan", "zoom", "theme". */
export function on(events, listener) {
  for (const event of events.split(" ")) listeners.set(event, [...(listeners.get(event) ?? []), listener]);
}

export function emit(event) {
  for (const listener of listeners.get(event) ?? []) listener();
}
