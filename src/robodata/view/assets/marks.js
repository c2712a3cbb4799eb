// An episode's marks, and what each edit makes of them. Nothing here changes its arguments or touches the page.
//
// Marks are { drop, parts, subtasks }. `drop` is null until someone decides. Each part is kept as one episode, and has
// a start, an end, a task, a success and a split. An end is exclusive; null is the end of the episode.

export const UNMARKED = { drop: null, parts: [{ start: 0, end: null, task: null, success: null, split: null }], subtasks: [] };

/** An edit that cannot be made. Its message is shown to the user. */
export class Refusal extends Error {}

export const endOf = (span, length = Infinity) => span.end ?? length;
const holds = (span, frame) => span.start <= frame && frame < endOf(span);
const swapped = (spans, old, ...others) => spans.flatMap((span) => (span === old ? others : [span]));

export const partAt = (marks, frame) => marks.parts.find((part) => holds(part, frame));
export const subtaskAt = (marks, frame) => marks.subtasks.find((subtask) => holds(subtask, frame));

/** The part that labels apply to: the one at the frame, or else the one before it, or else the first. */
export const partNear = (marks, frame) => marks.parts.findLast((part) => part.start <= frame) ?? marks.parts[0];

export const isCut = ({ parts }) => parts.length > 1 || parts[0].start > 0 || parts[0].end !== null;
export const keptFrames = ({ parts }, length) => parts.reduce((sum, part) => sum + endOf(part, length) - part.start, 0);

/** Returns the spans that lie between and around the parts. */
export function removedSpans({ parts }, length) {
  const starts = [0, ...parts.map((part) => endOf(part, length))], ends = [...parts.map((part) => part.start), length];
  return starts.map((start, at) => ({ start, end: ends[at] })).filter(({ start, end }) => start < end);
}

export function withLabel(marks, frame, label) {
  const part = partNear(marks, frame);
  return { ...marks, parts: swapped(marks.parts, part, { ...part, ...label }) };
}

function withSpan(marks, part, ...spans) {
  if (marks.drop) throw new Refusal("This episode is dropped. Keep it first, to cut it.");
  return { ...marks, parts: swapped(marks.parts, part, ...spans.map((span) => ({ ...part, ...span }))) };
}

/** The frame becomes the first of its part. Between parts, the next part is extended back to it. */
export function withStart(marks, frame) {
  const part = marks.parts.find((own) => frame < endOf(own));
  if (part) return withSpan(marks, part, { start: frame });
  const last = marks.parts.at(-1);
  return withSpan(marks, last, {}, { start: frame, end: null }); // after the last part, a new one begins
}

/** The frame becomes the last of its part. Between parts, the part before is extended to it. */
export function withEnd(marks, frame, length) {
  const part = marks.parts.findLast((own) => own.start <= frame), end = frame + 1 < length ? frame + 1 : null;
  return part ? withSpan(marks, part, { end }) : withSpan(marks, marks.parts[0], { start: 0, end }, {});
}

/** The frame becomes the first of a new part. Where two parts meet already, they are joined. */
export function withSplit(marks, frame) {
  const part = partAt(marks, frame);
  if (!part) throw new Refusal("This frame is cut away, so there is nothing to split.");
  if (frame > part.start) return withSpan(marks, part, { end: frame }, { start: frame });
  const before = marks.parts.find((own) => own.end === frame);
  if (!before) throw new Refusal("A part starts here already.");
  return withSpan(withSpan(marks, part), before, { end: part.end });
}

export function withoutPart(marks, frame) {
  const part = partAt(marks, frame);
  if (!part) throw new Refusal("This frame is cut away already.");
  if (marks.parts.length === 1) throw new Refusal("This is the only part. Split it first, or drop the episode.");
  return withSpan(marks, part);
}

/** Narrows the parts to the frames from `start` to `end`. */
export function within(marks, start, end, length) {
  const narrowed = marks.parts.map((part) => {
    const last = Math.min(endOf(part, length), end);
    return { ...part, start: Math.max(part.start, start), end: last < length ? last : null };
  });
  const parts = narrowed.filter((part) => part.start < endOf(part, length));
  if (marks.drop || !parts.length) throw new Refusal("Nothing of this episode would be left.");
  return { ...marks, parts };
}

/** Returns the subtask at the frame, or a new one: from the last subtask's end, or the part's start, up to the frame. */
export function subtaskFor(marks, frame, length) {
  const bounds = [partAt(marks, frame)?.start ?? 0, ...marks.subtasks.map((subtask) => endOf(subtask))];
  const start = Math.max(...bounds.filter((bound) => bound <= frame));
  return subtaskAt(marks, frame) ?? { start, end: frame + 1 < length ? frame + 1 : null, text: "" };
}

/** An empty text removes the subtask. */
export function withSubtask(marks, subtask, text) {
  const others = marks.subtasks.filter((own) => own.start !== subtask.start);
  return { ...marks, subtasks: (text ? [...others, { ...subtask, text }] : others).sort((a, b) => a.start - b.start) };
}
