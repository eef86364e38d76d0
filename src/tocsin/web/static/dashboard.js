// Pages work without this script. It adds the theme switch, confirmations, "/" for search, and refreshing.
"use strict";

const REFRESH_MS = 5000;
const GROWING_MS = 1500; // while a log on the page is being written
const root = document.documentElement;
const shown = new Map(); // by id, the markup that each live part came with

if (localStorage.tocsinTheme) root.dataset.theme = localStorage.tocsinTheme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.tocsinTheme = root.dataset.theme = dark ? "light" : "dark";
}

function setPulse(live) {
  const pulse = document.getElementById("pulse");
  pulse.hidden = false;
  pulse.className = `pulse ${live ? "live" : "failed"}`;
  const text = live ? "Live" : "Not updating";
  if (pulse.textContent !== text) pulse.textContent = text;
}

// Without the hidden fields that differ in every answer.
const markup = (part) => part.outerHTML.replace(/<input type="hidden" data-own[^>]*>/g, "");

// Replacing a part must not take away what someone is typing, selecting or reading.
function isInUse(part) {
  const selection = getSelection();
  return (
    (part.contains(document.activeElement) && document.activeElement.matches("input:not([type=checkbox]), select, textarea")) ||
    part.querySelector("[data-edited], [aria-busy], :active") ||
    (!selection.isCollapsed && selection.containsNode(part, true))
  );
}

function replace(part, fresh) {
  const focusable = "a[href]:not([tabindex]), button, [type=checkbox], summary, pre[tabindex]";
  const focused = [...part.querySelectorAll(focusable)].indexOf(document.activeElement);
  const focusedText = document.activeElement.textContent;
  const scrolled = [...part.querySelectorAll("pre")].map((pre) => pre.scrollTop);
  for (const details of part.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  const state = (each) => each.querySelector("h1 .state")?.textContent;
  if (state(part) !== state(fresh)) document.getElementById("notice")?.remove(); // it told of the state before
  part.dispatchEvent(new CustomEvent("replacing", { bubbles: true, detail: fresh }));
  part.replaceWith(fresh);
  fresh.querySelectorAll("pre").forEach((pre, index) => (pre.scrollTop = scrolled[index] ?? 0));
  if (focused >= 0) {
    const same = [...fresh.querySelectorAll(focusable)].filter((element) => element.textContent === focusedText);
    const inPlace = fresh.querySelectorAll(focusable)[focused];
    (same.includes(inPlace) ? inPlace : same[0])?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(response.statusText);
  if (document.querySelector("[data-reload]")) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh) throw new Error("another page answered");
    if (markup(fresh) === shown.get(part.id) || isInUse(part)) continue;
    shown.set(part.id, markup(fresh));
    replace(part, fresh);
  }
}

function refreshLater() {
  setTimeout(keepFresh, document.querySelector("[data-growing]") ? GROWING_MS : REFRESH_MS);
}

async function keepFresh() {
  if (!document.hidden) await refresh().then(() => setPulse(true), () => setPulse(false));
  refreshLater();
}

document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  const address = new URL(location.href);
  if (address.searchParams.has("did")) {
    address.searchParams.delete("did"); // a reload should not repeat the notice
    history.replaceState(null, "", address);
  }
  for (const part of document.querySelectorAll("[data-live]")) shown.set(part.id, markup(part));
  // The answer to a refused form has no address that could be fetched again.
  if (document.body.dataset.method === "GET" && document.querySelector("[data-live], [data-reload]")) {
    setPulse(shown.size > 0);
    refreshLater();
  }
});

document.addEventListener("input", (event) => (event.target.dataset.edited = ""));

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  else if (event.target.method === "post") event.target.setAttribute("aria-busy", "true");
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});
