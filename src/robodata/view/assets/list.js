// The list of episodes. Only the rows in view exist, so its length costs nothing.

import { byId, count, duration, make, option, span, whole } from "./dom.js";
import { openEpisode } from "./episode.js";
import { isCut, keptFrames } from "./marks.js";
import { on, state } from "./state.js";
import { reasonBadge, severity } from "./suspects.js";

const ROW_HEIGHT = 46, BADGES_SHOWN = 2;

const taskOf = (episode) => episode.marks.parts[0].task ?? episode.task;
const outcomes = (episode) => episode.marks.parts.map((part) => part.success ?? episode.success);

const FILTERS = {
  all: ["All", () => true],
  suspect: ["Suspects", (episode) => episode.suspicions.length],
  open: ["Not reviewed", (episode) => episode.marks.drop === null],
  kept: ["Kept", (episode) => episode.marks.drop === false],
  dropped: ["Dropped", (episode) => episode.marks.drop],
  failed: ["Failures", (episode) => outcomes(episode).includes(false)],
  cut: ["Cut or split", (episode) => isCut(episode.marks)],
};

const SORTS = {
  Number: (episode) => episode.number,
  Task: (episode) => taskOf(episode).toLowerCase(),
  Length: (episode) => episode.length,
  Marks: (episode) => markWords(episode).join(" ") || "\uffff",
  Suspect: (episode) => -severity(episode),
};

const order = { by: "Number", direction: 1 };
let listed = [];

function markWords(episode) {
  const { marks } = episode, own = outcomes(episode);
  if (marks.drop) return ["dropped"];
  return [
    marks.drop === false && "kept",
    own.includes(false) ? "failure" : own.includes(true) && "success",
    isCut(marks) && (marks.parts.length > 1 ? count(marks.parts.length, "part") : "cut"),
    marks.subtasks.length && count(marks.subtasks.length, "subtask"),
  ].filter(Boolean);
}

function matches(episode, words) {
  const reasons = episode.suspicions.map(({ reason }) => state.dataset.reasons[reason]);
  const labels = [...episode.marks.parts.map(({ task }) => task), ...episode.marks.subtasks.map(({ text }) => text)];
  const source = state.dataset.sources.length > 1 ? episode.source.shortName : "";
  const text = [episode.task, episode.id, source, ...labels, ...reasons, ...markWords(episode)].join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}

/** Applies the search, the filter and the order. Marks do not, so that rows stay put under the user's hands. */
function arrange() {
  const query = byId("search").value.trim().toLowerCase(), words = query.split(/\s+/), [, passes] = FILTERS[byId("filter").value];
  const numbered = state.episodes.filter((episode) => String(episode.number) === query);
  const found = numbered.length ? numbered : state.episodes.filter((episode) => !query || matches(episode, words));
  const keyed = found.filter(passes).map((episode) => ({ episode, key: SORTS[order.by](episode) }));
  listed = keyed.sort((a, b) => order.direction * ((a.key > b.key) - (a.key < b.key))).map(({ episode }) => episode);
  byId("rows").style.height = `${listed.length * ROW_HEIGHT}px`;
  const empty = state.episodes.length ? "No episode matches." : "This dataset has no episodes.";
  Object.assign(byId("no-rows"), { hidden: listed.length > 0, textContent: empty });
  for (const button of byId("sorting").children) {
    button.className = button.textContent === order.by ? `plain ${order.direction > 0 ? "up" : "down"}` : "plain";
  }
  drawRows();
}

function row(episode, position) {
  const { marks, suspicions } = episode, kinds = [...new Map(suspicions.map((one) => [one.reason, one])).values()];
  const words = markWords(episode);
  const details = [
    words.length && make("span", { className: "cut" }, ...words.map((word) => span(`mark ${word}`, word))),
    ...kinds.slice(0, BADGES_SHOWN).map((one) => reasonBadge(one, episode)),
    kinds.length > BADGES_SHOWN && span("quiet", `+${kinds.length - BADGES_SHOWN}`),
  ].filter(Boolean);
  const place = state.dataset.sources.length > 1 ? `${episode.source.shortName} · ${episode.id}` : episode.id;
  const node = make("div", { className: `row${marks.drop ? " dropped" : ""}`, role: "option", title: place },
    make("b", {}, String(episode.number)), span("cut task", taskOf(episode) || "No task"),
    span("quiet", duration(marks.drop ? episode.length : keptFrames(marks, episode.length), episode.fps)),
    make("div", {}, ...(details.length ? details : [span("cut quiet", place)])));
  node.ariaSelected = episode === state.episode;
  node.style.top = `${position * ROW_HEIGHT}px`;
  node.onclick = () => episode !== state.episode && openEpisode(episode);
  return node;
}

function drawRows() {
  const list = byId("list"), first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const inView = listed.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
  byId("rows").replaceChildren(...inView.map((episode, at) => row(episode, first + at)));
}

function scrollToChosen() {
  const list = byId("list"), top = listed.indexOf(state.episode) * ROW_HEIGHT;
  if (top >= 0) list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + 2 * ROW_HEIGHT - list.clientHeight));
  drawRows();
}

function drawTally() {
  const total = state.episodes.length, number = (filter) => state.episodes.filter(FILTERS[filter][1]).length;
  for (const bar of byId("reviewed-bar").children) bar.style.width = `${(100 * number(bar.className)) / (total || 1)}%`;
  byId("reviewed").textContent = `${whole(total - number("open"))} of ${whole(total)} reviewed`;
}

/** Returns the listed episode after or before the chosen one that passes a test. */
export function neighbour(direction, passes = () => true) {
  const at = listed.indexOf(state.episode);
  return direction > 0 ? listed.slice(at + 1).find(passes) : listed.slice(0, Math.max(at, 0)).findLast(passes);
}

export function startList() {
  const rearrange = () => {
    byId("list").scrollTop = 0;
    arrange();
  };
  byId("filter").append(...Object.entries(FILTERS).map(([name, [label]]) => option(name, label)));
  byId("sorting").append(...Object.keys(SORTS).map((by) => make("button", { onclick() {
    Object.assign(order, { by, direction: by === order.by ? -order.direction : 1 });
    rearrange();
  } }, by)));
  byId("search").oninput = byId("filter").onchange = rearrange;
  byId("search").onkeydown = (event) => event.key === "Enter" && listed.length && openEpisode(listed[0]);
  byId("list").onscroll = drawRows;
  new ResizeObserver(drawRows).observe(byId("list"));
  on("episode", scrollToChosen);
  on("marks", drawRows);
  on("marks", drawTally);
  on("suspects", arrange);
  arrange();
  drawTally();
}
