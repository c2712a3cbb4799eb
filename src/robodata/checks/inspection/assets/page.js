"use strict";
// Whatever comes from the dataset enters the page as a text node, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW_HEIGHT = 30, BINS = 30, TASKS_SHOWN = 200, NOT_A_NUMBER = 255;

const episodes = data.episodes.map(([number, length, task]) => (
  { number, length, task, reasons: data.suspects[number], doubtful: data.doubtful[number], detail: data.details[number] }));
const suspects = episodes.filter((episode) => episode.reasons);
const state = { listed: episodes, current: null, task: null, bin: null, ignored: new Set(), withPossible: false, byHand: new Map() };

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const text = (className, content) => make("span", { className }, content);
const whole = (number) => number.toLocaleString("en-US");
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const brief = (number, digits = 4) => String(Number(number.toPrecision(digits)));
const moment = (frame) => (data.fps ? `${(frame / data.fps).toFixed(1)} s` : `frame ${frame}`);
const taskText = (task) => data.tasks[task] || "(no task)";

// Suspects, and the command that leaves them out

function isExcluded(episode) {
  const counts = (name) => !state.ignored.has(name) && (state.withPossible || !episode.doubtful.includes(name));
  return state.byHand.get(episode) ?? Object.keys(episode.reasons ?? {}).some(counts);
}
function drawCommand() {
  const runs = [];
  for (const number of episodes.filter(isExcluded).map((episode) => episode.number).sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const list = runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
  byId("command").textContent = list ? `${data.command} --exclude ${list}` : data.command;
  byId("exclusion").hidden = !list && !data.dead.length;
  byId("copy").textContent = "Copy";
}
function drawSuspects() {
  byId("verdict").className = suspects.length ? "" : "good";
  byId("verdict").textContent = `${suspects.length ? whole(suspects.length) : "None"} of ${count(episodes.length, "episode")}`;
  if (!suspects.length) byId("reasons").append(text("quiet", `Looked for: ${Object.values(data.reasons).join(", ")}.`));
  for (const [name, label] of Object.entries(data.reasons)) {
    const number = suspects.filter((episode) => name in episode.reasons).length;
    const box = make("input", { type: "checkbox", checked: true, name, onchange() {
      state.ignored[box.checked ? "delete" : "add"](name);
      drawCommand();
      drawEpisode();
    } });
    if (number) byId("reasons").append(make("label", { className: "badge" }, box, `${label}: ${whole(number)}`));
  }
  const possible = suspects.filter((episode) => episode.doubtful.length === Object.keys(episode.reasons).length).length;
  const withPossible = make("input", { type: "checkbox", id: "with-possible", onchange() {
    state.withPossible = withPossible.checked;
    drawCommand();
    drawEpisode();
  } });
  if (possible) byId("reasons").append(make("label", {}, withPossible, ` Also leave out those that are only possible: ${whole(possible)}`));
  byId("reasons").append(...data.dead.map((note) => text("badge", note)));
  byId("copy").onclick = () => {
    getSelection().selectAllChildren(byId("command"));
    navigator.clipboard?.writeText(byId("command").textContent).then(() => (byId("copy").textContent = "Copied"), () => {});
  };
  drawCommand();
}

// Lengths and tasks. A click on either narrows the list.

function filterButton(kind, value, properties, ...children) {
  const button = make("button", { ...properties, onclick() {
    state[kind] = state[kind] === value ? null : value;
    for (const other of button.parentNode.children) other.classList.toggle("on", other === button && state[kind] !== null);
    narrow();
  } }, ...children);
  return button;
}
function drawLengths() {
  const lengths = episodes.map((episode) => episode.length).sort((a, b) => a - b);
  const low = lengths[0], high = lengths.at(-1), width = Math.ceil((high - low + 1) / BINS);
  const bins = Array.from({ length: Math.floor((high - low) / width) + 1 }, () => ({ good: 0, bad: 0 }));
  for (const episode of episodes) {
    episode.bin = Math.floor((episode.length - low) / width);
    bins[episode.bin][episode.reasons ? "bad" : "good"]++;
  }
  const tallest = Math.max(...bins.map((bin) => bin.good + bin.bad));
  byId("histogram").append(...bins.map((bin, at) => {
    const first = low + at * width, span = width > 1 ? `${first} to ${first + width - 1}` : first;
    const bars = ["bad", "good"].filter((kind) => bin[kind]).map((className) => (
      make("i", { className, style: `height: max(3px, ${(100 * bin[className]) / tallest}%)` })));
    return filterButton("bin", at, { title: `${span} frames: ${count(bin.good + bin.bad, "episode")}` }, ...bars);
  }));
  const median = (lengths[(lengths.length - 1) >> 1] + lengths[lengths.length >> 1]) / 2;
  byId("median").textContent = `median ${count(median, "frame")}`;
  byId("histogram-axis").append(text("", whole(low)), text("", whole(high)));
}
function drawTasks() {
  const counts = data.tasks.map(() => 0);
  for (const episode of episodes) counts[episode.task]++;
  const order = [...counts.keys()].sort((a, b) => counts[b] - counts[a]);
  byId("tasks-title").textContent = count(order.length, "task");
  byId("tasks").append(...order.slice(0, TASKS_SHOWN).map((task) => filterButton(
    "task", task, { title: taskText(task), style: `--share: ${(100 * counts[task]) / counts[order[0]]}%` },
    text("cut", taskText(task)), text("", whole(counts[task])))));
  if (order.length > TASKS_SHOWN) byId("tasks").append(text("quiet", `and ${whole(order.length - TASKS_SHOWN)} more; the search finds all`));
}

// The list. Only the rows in view exist, so its length costs nothing.

function narrow() {
  const query = byId("search").value.trim().toLowerCase(), only = byId("only").value;
  const matches = data.tasks.map((task) => !/^\d+$/.test(query) && task.toLowerCase().includes(query));
  state.listed = episodes.filter((episode) => (matches[episode.task] || String(episode.number) === query)
    && (state.task ?? episode.task) === episode.task && (state.bin ?? episode.bin) === episode.bin
    && (only === "all" || (only === "suspect" ? episode.reasons : episode.detail)));
  byId("listed").textContent = `${whole(state.listed.length)} of ${count(episodes.length, "episode")}; step with ↑ ↓`;
  byId("rows").style.height = `${state.listed.length * ROW_HEIGHT}px`;
  byId("list").scrollTop = 0;
  show(state.listed.includes(state.current) ? state.current : state.listed[0] ?? state.current);
}
function drawRows() {
  const list = byId("list"), first = Math.floor(list.scrollTop / ROW_HEIGHT);
  const inView = state.listed.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1);
  byId("rows").replaceChildren(...inView.map((episode, at) => {
    const label = episode.reasons ? Object.keys(episode.reasons).map((name) => data.reasons[name]).join(", ") : taskText(episode.task);
    const className = `row${episode.reasons ? " bad" : ""}${episode === state.current ? " on" : ""}`;
    return make("button", { className, tabIndex: -1, title: label, style: `top: ${(first + at) * ROW_HEIGHT}px`, onclick: () => show(episode) },
      make("b", {}, episode.number), text("cut", label), text("quiet", whole(episode.length)));
  }));
}
function show(episode) {
  state.current = episode;
  drawEpisode();
  const list = byId("list"), top = state.listed.indexOf(episode) * ROW_HEIGHT;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
  drawRows();
}

// One episode

function film({ key, frames, size, jpeg }) {
  const cells = frames.map((frame, at) => make("div", { title: `frame ${frame}`, style: `aspect-ratio: ${size[0]} / ${size[1]};
    background-image: url(data:image/jpeg;base64,${jpeg}); background-size: ${100 * frames.length}% 100%;
    background-position: ${(100 * at) / Math.max(1, frames.length - 1)}% 0` }, text("", moment(frame))));
  return make("figure", {}, make("figcaption", { className: "key" }, key), make("div", { className: "film" }, ...cells));
}
function seriesOf(plot, column, kind) {
  const points = plot.bytes.length / plot.names.length, low = plot.low[column], span = plot.high[column] - low;
  const levels = plot.bytes.subarray(column * points, (column + 1) * points);
  return { kind, low, high: low + span, values: Array.from(levels, (level) => (level === NOT_A_NUMBER ? NaN : low + (span * level) / 254)) };
}
function chart(name, series) {
  const low = Math.min(...series.map((own) => own.low)), high = Math.max(...series.map((own) => own.high));
  const digits = [3, 4, 5, 6].find((own) => 10 ** (2 - own) * Math.max(-low, high) < high - low) ?? 7;
  const y = (value) => (high > low ? 92 - (84 * (value - low)) / (high - low) : 50);
  const paths = [...series].reverse().flatMap(({ kind, values }) => {
    const x = (at) => (100 * at) / Math.max(1, values.length - 1);
    const line = values.map((value, at) => (isNaN(value) ? "" : `${isNaN(values[at - 1]) ? "M" : "L"}${x(at)} ${y(value)}h0`));
    const gaps = values.map((value, at) => (isNaN(value) ? `M${x(at)} 0V100` : ""));
    return [shape("path", { class: `series-${kind}`, d: line.join("") }), shape("path", { class: "gap", d: gaps.join("") })];
  });
  const cursor = shape("path", { class: "cursor" }), readout = text("quiet", "");
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...paths, cursor);
  function point(share) {
    cursor.setAttribute("d", share === null ? "" : `M${100 * share} 0V100`);
    readout.replaceChildren(...(share === null ? [`${brief(low, digits)} to ${brief(high, digits)}`]
      : series.map(({ kind, values }) => text(`series-${kind}`, ` ${brief(values[Math.round(share * (values.length - 1))], digits)}`))));
  }
  point(null);
  return { svg, point, node: make("figure", { className: "plot" }, make("div", {}, text("cut", name), readout), svg) };
}
function plotGroup(plots, firstKind, length) {
  for (const plot of plots) plot.bytes ??= Uint8Array.from(atob(plot.levels), (character) => character.charCodeAt(0));
  const { names, columns } = plots[0], charts = [], constants = [];
  names.forEach((name, column) => {
    const series = plots.map((plot, at) => seriesOf(plot, column, firstKind + at)), first = series[0].low;
    if (series.every(({ values }) => values.every((value) => value === first))) constants.push(`${name} = ${brief(first)}`);
    else charts.push(chart(name, series));
  });
  const time = text("quiet", ""), more = columns > names.length ? `the first ${names.length} of ${columns} columns` : "";
  function point(share) {
    for (const own of charts) own.point(share);
    const frame = Math.round(share * (length - 1));
    time.textContent = share === null ? more : `frame ${frame}${data.fps ? `, ${moment(frame)}` : ""}`;
  }
  for (const { svg } of charts) {
    svg.onpointermove = (event) => point(Math.min(1, Math.max(0, (event.clientX - svg.getBoundingClientRect().left) / svg.clientWidth)));
    svg.onpointerleave = () => point(null);
  }
  point(null);
  const legend = make("div", { className: "legend" }, ...plots.map((plot, at) => text(`key series-${firstKind + at}`, `— ${plot.key}`)), time);
  return make("div", {}, legend, make("div", { className: "plots" }, ...charts.map((own) => own.node)),
    text("quiet", constants.length ? `Constant: ${constants.join(", ")}` : ""));
}
// The action is drawn over the state where they have the same columns and lie in the same ranges.
function alike([a, b]) {
  const overlap = (at) => Math.max(a.low[at], b.low[at]) <= Math.min(a.high[at], b.high[at]);
  return b && String(a.names) === String(b.names) && a.names.filter((_, at) => overlap(at)).length > 0.7 * a.names.length;
}
function drawEpisode() {
  const episode = state.current, { detail, length } = episode;
  const box = make("input", { type: "checkbox", id: "leave-out", checked: isExcluded(episode), onchange() {
    state.byHand.set(episode, box.checked);
    drawCommand();
  } });
  const size = [count(length, "frame"), data.fps && moment(length), detail?.file].filter(Boolean).join(" · ");
  const parts = [make("div", { className: "heading" }, make("h3", {}, `Episode ${episode.number}`),
    text("task", detail?.tasks?.join(" → ") || taskText(episode.task)), text("quiet", size), make("label", {}, box, " Leave out"))];
  if (episode.reasons) {
    parts.push(make("div", { className: "badges" }, ...Object.entries(episode.reasons).map(
      ([name, seen]) => text("badge", `${data.reasons[name]}${episode.doubtful.includes(name) ? " (possible)" : ""}: ${seen}`))));
  }
  if (detail) {
    const groups = alike(detail.plots) ? [detail.plots] : detail.plots.map((plot) => [plot]);
    parts.push(...detail.strips.map(film), ...groups.map((plots, at) => plotGroup(plots, at, length)));
  } else {
    parts.push(text("quiet", `Every episode was checked, but to stay small this page holds the pictures and plots of
      ${whole(Object.keys(data.details).length)}. Choose “With pictures and plots” to list them.`));
  }
  byId("episode").replaceChildren(...parts);
}

document.title = `${data.name} · robodata`;
byId("name").textContent = data.name;
byId("path").textContent = data.path === data.name ? "" : data.path;
byId("facts").append(...Object.entries(data.facts).map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
byId("entries").append(...data.entries.map((cells) => make("tr", {}, ...cells.map(
  (cell, at) => make("td", { className: ["key", "", "quiet"][at] }, cell)))));
byId("notes").append(...data.notes.map((note) => make("li", {}, note)));
byId("search").oninput = byId("only").onchange = narrow;
byId("list").onscroll = window.onresize = drawRows;
document.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = step && event.target.id !== "only" && state.listed[state.listed.indexOf(state.current) + step];
  if (next) {
    event.preventDefault();
    show(next);
  }
};
drawSuspects();
drawTasks();
if (episodes.length) {
  drawLengths();
  narrow();
}
