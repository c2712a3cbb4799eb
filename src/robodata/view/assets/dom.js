// Small helpers for elements and numbers. Whatever comes from a dataset enters the page as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const span = (className, text) => make("span", { className }, text);
export const option = (value, text = value) => make("option", { value }, text);
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
export const whole = (number) => number.toLocaleString("en-US");
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const brief = (number, digits = 4) => String(Number(number.toPrecision(digits)));

/** Returns the position of the last item of a rising array that is at most `value`, or 0. */
export function lastAtMost(sorted, value) {
  let low = 0, high = sorted.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (sorted[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Returns how long some frames last, or their number if the rate is unknown. */
export function duration(frames, fps, decimals = 1) {
  if (!fps) return `${whole(frames)} fr`;
  const seconds = Number((frames / fps).toFixed(decimals));
  if (seconds < 60) return `${seconds.toFixed(decimals)} s`;
  return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0")}`;
}
