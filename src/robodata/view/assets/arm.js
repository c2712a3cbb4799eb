// Previews a resampling arm: asks which frames it keeps of the chosen episode, and plays those beside the original.

import { getJson } from "./api.js";
import { brief, byId, whole } from "./dom.js";
import { setResult } from "./player.js";
import { mount } from "./screen.js";
import { Stage } from "./stage.js";
import { emit, on, state } from "./state.js";

let name = "", latest = null;

function say(text, className = "", more = []) {
  Object.assign(byId("arm-summary"), { textContent: text, title: [text, ...more].join("\n"), className });
}

/** Only two lines fit, and an error's heading and path would fill them. */
const withoutPlace = (message) => message.replace(/^cannot plan .*\n.*?: /, "");

function show(plan) {
  state.plan = plan;
  const stage = plan && new Stage(state.episode.number, state.details.cameras, name);
  setResult(plan && { stage, rows: plan.rows });
  mount("result", stage);
  emit("plan");
}

async function preview() {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  show(null);
  say(name && state.details ? `Planning ${name}…` : "");
  if (!name || !state.details) return;
  try {
    const plan = await getJson(`episodes/${state.episode.number}/arm?name=${encodeURIComponent(name)}`, { signal });
    const { positions, pathError, largestStep, notices } = plan, { length } = state.details;
    const kept = `${whole(positions.length)} of ${whole(length)} frames (${Math.round((100 * positions.length) / length)}%)`;
    const measures = pathError === undefined ? [] : [`path error ${brief(pathError, 3)}`, `largest step ${brief(largestStep, 3)}`];
    say(`${kept}\n${measures.join(" · ")}`, "", notices);
    show({ positions, rows: positions.map(Math.round) });
  } catch (error) {
    if (!signal.aborted) say(withoutPlace(error.message), "failed", [error.message]);
  }
}

export function startArm() {
  byId("arm").onchange = () => {
    name = byId("arm").value.trim();
    preview();
  };
  on("episode", preview);
}
