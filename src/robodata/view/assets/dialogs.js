// The toast, the one-line prompt, and the sheet that shows the keys or the notes.

import { byId, option } from "./dom.js";

const TOAST_MS = 3500, MOST_SUGGESTIONS = 500;
let toastTimer;

export function toast(text) {
  Object.assign(byId("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), TOAST_MS);
}

/** Asks for a line of text, and calls `accept` with it unless the user cancels. */
export function ask({ question, hint, value, suggestions }, accept) {
  const dialog = byId("prompt"), answer = byId("answer");
  byId("question").textContent = question;
  byId("hint").textContent = `Enter saves, Esc cancels. ${hint}`;
  byId("suggestions").replaceChildren(...[...new Set(suggestions)].slice(0, MOST_SUGGESTIONS).map((text) => option(text)));
  dialog.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    answer.blur();
    accept(answer.value.trim().replace(/\s+/g, " "));
  };
  dialog.showModal();
  answer.value = value;
  answer.select();
}

export function showSheet(title, className, children) {
  const sheet = byId("sheet");
  sheet.querySelector("h3").textContent = title;
  Object.assign(sheet.querySelector("div"), { className }).replaceChildren(...children);
  sheet.onclick = (event) => event.target === sheet && sheet.close();
  sheet.showModal();
}
