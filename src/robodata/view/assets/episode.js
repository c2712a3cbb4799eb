// Opens an episode: loads it, puts it on screen, and gets the next one ready.

import { getJson } from "./api.js";
import { lastAtMost } from "./dom.js";
import { player, setPlaying, setStage } from "./player.js";
import { loadLanes } from "./plots.js";
import { mount, showMessage } from "./screen.js";
import { Stage } from "./stage.js";
import { emit, on, state } from "./state.js";

const FIRST_ROWS = [0, 1, 2, 3];
let upcoming = null; // { episode, loading }: the one that is likely to be opened next
let isStarting = false; // the chosen episode has not been drawn yet
let openings = 0; // so that a slow episode does not replace one that was chosen after it
let findNext = () => null;

export const autoplay = { isOn: !matchMedia("(prefers-reduced-motion: reduce)").matches };

/** The task that the source gives the chosen episode at a frame. */
export function sourceTask(frame) {
  const tasks = state.details?.tasks;
  return tasks ? tasks[lastAtMost(tasks.map(([start]) => start), frame)][1] : state.episode.task;
}

/** Without a `frame` the episode plays from its start; with one it waits there. */
export async function openEpisode(episode, frame) {
  const loading = upcoming?.episode === episode ? upcoming.loading : load(episode), opening = ++openings;
  if (upcoming?.loading === loading) upcoming = null;
  setStage(null);
  Object.assign(state, { episode, details: null, frame: 0, plan: null });
  isStarting = true;
  history.replaceState(null, "", `#${episode.number}`);
  showMessage("loading", `Loading episode ${episode.number}…`);
  emit("episode");
  const { details, stage, error } = await loading;
  if (opening !== openings) return stage?.close();
  mount("cameras", stage);
  if (error) {
    showMessage("error", `Episode ${episode.number} cannot be shown`, error.message);
    return finishStarting();
  }
  state.details = details;
  Object.assign(episode, { length: details.length, task: details.tasks[0][1], success: details.success });
  setStage(stage, frame ?? (episode.marks.drop ? 0 : episode.marks.parts[0].start));
  emit("episode");
  if (frame === undefined && autoplay.isOn) setPlaying(true);
}

async function load(episode) {
  try {
    const details = await getJson(`episodes/${episode.number}`);
    if (!details.length) throw new Error("It has no frames.");
    const stage = new Stage(episode.number, details.cameras);
    stage.want(FIRST_ROWS);
    await loadLanes(episode.number, details);
    return { details, stage };
  } catch (error) {
    return { error };
  }
}

function finishStarting() {
  isStarting = false;
  emit("started");
  const next = findNext();
  if (!next || upcoming?.episode === next) return;
  upcoming?.loading.then(({ stage }) => stage?.close());
  upcoming = { episode: next, loading: load(next) };
}

/** `nextInList` returns the episode that follows the chosen one. */
export function startEpisodes(nextInList) {
  findNext = nextInList;
  on("frame", () => {
    if (!isStarting || !player.shown) return;
    showMessage(state.details.cameras.length ? null : "empty", "This dataset has no cameras");
    finishStarting();
  });
}
