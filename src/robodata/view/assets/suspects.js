// The suspects, which arrive while the server looks through the dataset. Each reason leads to its moment.

import { getJson } from "./api.js";
import { byId, count, make, span } from "./dom.js";
import { keepOnly } from "./editing.js";
import { openEpisode } from "./episode.js";
import { endOf } from "./marks.js";
import { cursor, seek, setPlaying } from "./player.js";
import { revealColumn } from "./plots.js";
import { emit, on, state } from "./state.js";

const POLL_MS = 700, RETRY_MS = 3000;
const WEIGHTS = { certain: 100, likely: 10, possible: 1 };

export const severity = (episode) => episode.suspicions.reduce((sum, one) => sum + WEIGHTS[one.confidence], 0);

async function showSuspicion(episode, { frames, feature, column }) {
  if (episode !== state.episode || !state.details) await openEpisode(episode, frames?.[0]);
  else if (frames) {
    setPlaying(false);
    seek(frames[0]);
  }
  if (episode === state.episode && state.details && column !== null) revealColumn(feature, column);
}

/** Goes to the chosen episode's next reason that has a moment, round and round. */
export function showNextReason() {
  const timed = state.episode?.suspicions.filter((one) => one.frames).sort((a, b) => a.frames[0] - b.frames[0]) ?? [];
  if (timed.length) showSuspicion(state.episode, timed.find((one) => one.frames[0] > cursor()) ?? timed[0]);
}

export function reasonBadge(suspicion, episode, ...more) {
  const label = state.dataset.reasons[suspicion.reason];
  return make("button", {
    className: `badge ${suspicion.confidence}`,
    title: `${label}: ${suspicion.text} (${suspicion.confidence})`,
    onclick(event) {
      event.stopPropagation();
      showSuspicion(episode, suspicion);
    },
  }, make("strong", {}, label), ...more);
}

/** Returns the spans that the chosen episode's suspicions offer to keep, and that it is not yet cut to. */
function offeredCuts() {
  const { marks, suspicions, length } = state.episode;
  const isOpen = ([start, end]) => marks.parts[0].start < start || endOf(marks.parts.at(-1), length) > end;
  return marks.drop ? [] : suspicions.map(({ keep }) => keep).filter((keep) => keep && isOpen(keep));
}

export function acceptCuts() {
  const cuts = state.episode ? offeredCuts() : [];
  if (cuts.length) keepOnly([Math.max(...cuts.map(([start]) => start)), Math.min(...cuts.map(([, end]) => end))]);
}

function drawReasons() {
  const { episode, scan } = state;
  if (!episode) return;
  const badges = episode.suspicions.map((one) => reasonBadge(one, episode, span("cut", one.text), make("em", {}, one.confidence)));
  const cut = offeredCuts().length && make("button", { id: "accept-cut", onclick: acceptCuts }, "Cut the idle time", make("kbd", {}, "A"));
  const idle = { done: "Nothing looks suspect.", failed: "" }[scan.stage] ?? "Looking for suspects…";
  byId("reasons").replaceChildren(...(badges.length ? [...badges, cut].filter(Boolean) : [span("quiet", idle)]));
}

function drawProgress() {
  const { stage, done } = state.scan, found = count(state.episodes.filter(severity).length, "suspect");
  const share = `${Math.floor((100 * done) / (state.episodes.length || 1))}%`;
  byId("scan").dataset.stage = stage;
  byId("scan").textContent = { done: found, failed: "The search for suspects failed" }[stage] ?? `${found} · ${stage} ${share}`;
}

async function follow() {
  let version = 0;
  while (!["done", "failed"].includes(state.scan.stage)) {
    const report = await getJson(`suspects/${version}`).catch(() => null);
    if (report) {
      version = report.version;
      Object.assign(state.scan, report);
      for (const episode of report.found ? state.episodes : []) {
        episode.suspicions = report.found[episode.number] ?? [];
        if (episode.number in report.corrections) [episode.length, episode.task] = report.corrections[episode.number];
      }
      if (report.found || ["done", "failed"].includes(report.stage)) emit("suspects");
      drawProgress();
    }
    await new Promise((resolve) => setTimeout(resolve, report ? POLL_MS : RETRY_MS));
  }
}

export function startSuspects() {
  let following = null;
  on("started", () => (following ??= follow())); // the first episode does not share the cores with the search
  on("episode marks suspects", drawReasons);
}
