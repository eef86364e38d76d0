// Forms work without this script. It keeps a field's mode in step with its text, and shows previews as one types.
"use strict";

const PREVIEW_DELAY_MS = 200;
const TAKE_NO_TEXT = ["none", "empty", "default", "keep", "yes", "no"];

const modeOf = (field) => field.querySelector(":scope > .mode");
const textOf = (field) => field.querySelector(":scope > :is(input, textarea)");

function toLines(input) {
  const area = document.createElement("textarea");
  for (const name of ["name", "aria-label"]) area.setAttribute(name, input.getAttribute(name));
  Object.assign(area, { value: input.value, className: "lines" });
  area.setSelectionRange(input.selectionStart, input.selectionEnd);
  input.replaceWith(area);
  return area;
}

function followMode(field) {
  const [mode, text] = [modeOf(field), textOf(field)];
  if (!mode || !text) return;
  if (mode.value === "lines" && text.matches("input")) toLines(text);
  if (TAKE_NO_TEXT.includes(mode.value)) text.value = "";
  text.placeholder = TAKE_NO_TEXT.includes(mode.value) ? mode.selectedOptions[0].text : "";
}

document.addEventListener("input", ({ target }) => {
  let field = target.closest(".field");
  if (target.matches(".mode")) {
    followMode(field);
    field = field.parentElement.closest(".field");
  }
  for (; field; field = field.parentElement.closest(".field")) {
    const mode = modeOf(field);
    if (mode && TAKE_NO_TEXT.includes(mode.value)) mode.value = field.dataset.typedAs;
    followMode(field);
  }
  for (const part of target.closest(".card")?.querySelectorAll("[data-preview]") ?? []) {
    if (part.dataset.from.split(" ").includes(target.name)) preview(part, target.form);
  }
});

// A one-line field would join pasted lines.
document.addEventListener("paste", ({ target, clipboardData }) => {
  const mode = target.matches(".field > input") && modeOf(target.parentElement);
  if (mode && mode.querySelector("[value=lines]") && clipboardData.getData("text").trim().includes("\n")) {
    mode.value = "lines";
    toLines(target).focus();
  }
});

const latest = new Map(); // by preview, its timer, which also tells the newest answer from a slower, older one

function preview(part, form) {
  clearTimeout(latest.get(part));
  const timer = setTimeout(async () => {
    const [address, values] = [new URL(part.dataset.preview, location.href), new FormData(form)];
    for (const name of part.dataset.from.split(" ")) if (values.has(name)) address.searchParams.set(name, values.get(name));
    const answer = await fetch(address, { redirect: "error" }).then((got) => got.ok && got.text()).catch(() => false);
    if (latest.get(part) !== timer) return;
    if (answer === false) part.textContent = "No preview can be had at the moment.";
    else part.innerHTML = answer;
  }, PREVIEW_DELAY_MS);
  latest.set(part, timer);
}

// A page that the Back button restores is no longer waiting for an answer.
addEventListener("pageshow", () => document.querySelectorAll("[aria-busy]").forEach((form) => form.removeAttribute("aria-busy")));

for (const field of document.querySelectorAll(".field")) followMode(field);
for (const button of document.querySelectorAll("[data-example]")) {
  button.parentElement.hidden = false;
  button.addEventListener("click", () => {
    const schedule = button.form.elements.schedule;
    schedule.value = button.dataset.example;
    schedule.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
