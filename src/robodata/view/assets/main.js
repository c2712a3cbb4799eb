// Loads the list of episodes, starts the page's parts, and opens the first episode or the one in the address.

import { getJson } from "./api.js";
import { startArm } from "./arm.js";
import { startCommands } from "./commands.js";
import { startControls } from "./controls.js";
import { byId } from "./dom.js";
import { openEpisode, startEpisodes } from "./episode.js";
import { neighbour, startList } from "./list.js";
import { UNMARKED } from "./marks.js";
import { startPlots } from "./plots.js";
import { showSaved } from "./saving.js";
import { showMessage, startScreen } from "./screen.js";
import { emit, state } from "./state.js";
import { startSuspects } from "./suspects.js";
import { startTimeline } from "./timeline.js";

function followSystemTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)"), root = document.documentElement;
  root.dataset.theme = localStorage.theme ?? (dark.matches ? "dark" : "light");
  dark.onchange = () => {
    delete localStorage.theme;
    root.dataset.theme = dark.matches ? "dark" : "light";
    emit("theme");
  };
}

function openFromAddress() {
  const episode = state.episodes.find(({ number }) => `#${number}` === location.hash) ?? state.episodes[0];
  if (episode) openEpisode(episode);
  else showMessage("empty", "This dataset has no episodes");
}

function start(dataset) {
  state.dataset = dataset;
  state.episodes = dataset.episodes.map(([number, sourceAt, id, length, task, success]) => {
    const source = dataset.sources[sourceAt], marks = dataset.marks[number] ?? UNMARKED;
    return { number, id, length, success, source, marks, task: dataset.tasks[task], fps: source.fps, suspicions: [] };
  });
  document.title = `${dataset.name} · robodata`;
  byId("name").textContent = dataset.name;
  byId("command").textContent = byId("command").title = dataset.command;
  showSaved();
  for (const startPart of [startScreen, startTimeline, startPlots, startArm, startControls, startSuspects, startList, startCommands]) {
    startPart();
  }
  startEpisodes(() => neighbour(1));
  addEventListener("hashchange", openFromAddress);
  openFromAddress();
}

followSystemTheme();
getJson("dataset").then(start, (error) => showMessage("error", "The dataset cannot be shown", error.message));
