// Ticking every run of a page, and keeping a log at its end while it grows.
"use strict";

const isAtEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 4;

function prepare(part, readerIsAt = null) {
  for (const label of part.querySelectorAll("label:has([data-ticks-all])")) label.hidden = false;
  const log = part.querySelector("[data-follow]");
  if (log) log.scrollTop = readerIsAt?.attempt === log.dataset.follow ? readerIsAt.top : log.scrollHeight;
}

document.addEventListener("DOMContentLoaded", () => prepare(document));

document.addEventListener("replacing", ({ target, detail: fresh }) => {
  const log = target.querySelector("[data-follow]");
  const readerIsAt = log && !isAtEnd(log) ? { attempt: log.dataset.follow, top: log.scrollTop } : null;
  queueMicrotask(() => prepare(fresh, readerIsAt));
});

document.addEventListener("change", ({ target }) => {
  if (!target.matches("[data-ticks-all], .tick input")) return;
  const boxes = [...target.form.elements].filter((each) => each.type === "checkbox");
  if (target.matches("[data-ticks-all]")) for (const box of boxes) box.checked = target.checked;
  // The list stands still while anything is ticked, and then goes on.
  for (const box of boxes) box.toggleAttribute("data-edited", box.checked);
});
