// Decides what each plot shows. A lane is { name, series, range? }; a series is { key, column, values, colour }.

import { getColumns } from "./api.js";
import { brief } from "./dom.js";

const MOTION = "motion", OVERLAID = "overlaid", AGES = "ages", FEATURE = "feature:";
const STATE_COLOUR = "--accent", ACTION_COLOUR = "--second";

export const choiceOf = (details, key) => (details.motion.includes(key) ? MOTION : FEATURE + key);

/** Returns what can be plotted of an episode, as [value, label] pairs. */
export function choices({ motion, features, streams }) {
  const names = motion.map((key) => key.replace("observation.", "")).join(" and ");
  return [
    ...(motion.length ? [[MOTION, `${names[0].toUpperCase()}${names.slice(1)}`], [OVERLAID, "All joints in one plot"]] : []),
    ...(streams.length ? [[AGES, "Age of each stream, ms"]] : []),
    ...features.filter(({ key }) => !motion.includes(key)).map(({ key }) => [FEATURE + key, key]),
  ];
}

/** Returns the lowest and highest finite value of some series, between two frames. */
export function extent(series, from = 0, to = Infinity) {
  let low = Infinity, high = -Infinity;
  for (const { values } of series) {
    for (let at = from; at < Math.min(to, values.length); at++) {
      if (!Number.isFinite(values[at])) continue;
      low = Math.min(low, values[at]);
      high = Math.max(high, values[at]);
    }
  }
  return [low, high];
}

/** Fetches the values for a choice. Returns { lanes, legend, remarks }. */
export async function lanesFor(number, details, choice) {
  if (choice === AGES) return ageLanes(details, await getColumns(`episodes/${number}/ages`, details.length));
  const keys = choice.startsWith(FEATURE) ? [choice.slice(FEATURE.length)] : details.motion;
  const features = await Promise.all(keys.map(async (key, at) => {
    const feature = details.features.find((own) => own.key === key), colour = at ? ACTION_COLOUR : STATE_COLOUR;
    const columns = await getColumns(`episodes/${number}/values?key=${encodeURIComponent(key)}`, details.length);
    const series = columns.map((values, column) => ({ key, column, values, colour, name: feature.names[column] }));
    return { ...feature, colour, series };
  }));
  const remarks = features.filter(({ columns, names }) => columns > names.length)
    .map(({ key, columns, names }) => `Of ${key}, the first ${names.length} of ${columns} columns are shown.`);
  if (choice === OVERLAID) return { lanes: features.map(overlaidLane), legend: [], remarks };
  const lanes = pairedLanes(features[0].series, features[1]?.series ?? []), constant = lanes.filter(isConstant);
  if (constant.length) remarks.push(`Constant: ${constant.map(({ name, series }) => `${name} = ${brief(series[0].values[0])}`).join(", ")}`);
  const legend = features.length > 1 ? features.map(({ key, colour }) => [key.replace("observation.", ""), colour]) : [];
  return { lanes: lanes.filter((lane) => !constant.includes(lane)), legend, remarks };
}

const isConstant = ({ series }) => series.every(({ values }) => values.every((value) => value === series[0].values[0]));
const shortName = ({ key, name }) => (name.startsWith(`${key}[`) ? name.slice(key.length) : name);

/** An action is drawn over the state's column of the same name, if they lie in the same range. */
function pairedLanes(states, actions) {
  const alone = new Set(actions);
  const lanes = states.map((own) => {
    const partner = [...alone].find((action) => shortName(action) === shortName(own) && overlaps(action, own));
    alone.delete(partner);
    return { name: own.name.replace("observation.", ""), series: partner ? [own, partner] : [own] };
  });
  return [...lanes, ...[...alone].map((action) => ({ name: action.name, series: [action] }))];
}

function overlaps(one, other) {
  const [low, high] = extent([one]), [otherLow, otherHigh] = extent([other]);
  const margin = Math.max(high - low, otherHigh - otherLow);
  return low <= otherHigh + margin && otherLow <= high + margin;
}

function overlaidLane({ key, series }) {
  const coloured = series.map((own) => ({ ...own, colour: `--line-${own.column % 8}` }));
  return { name: key, series: coloured, isOverlaid: true };
}

/** All streams get one scale from zero, so that the late one stands out. */
function ageLanes({ streams }, columns) {
  const series = columns.map((values) => ({ values, colour: STATE_COLOUR })), range = [0, extent(series)[1] || 1];
  const lanes = streams.map(({ name, feature, method }, at) => ({ name, title: `${feature}, ${method}`, series: [series[at]], range }));
  const remark = "A stream's age is the time between a frame and the sample that it uses. A steady saw is normal; a peak is a gap.";
  return { lanes, legend: [[`0 to ${brief(range[1], 3)} ms`, STATE_COLOUR]], remarks: [remark] };
}
