// This module fetches the page periodically and brings it up to date, or says why it cannot.

import { morph } from "./morph.js";

const PAUSE_MS = 10_000;
// A hidden tab is refreshed this often, because its title shows how things stand.
const MAX_PAUSE_MS = 60_000;
// The pause grows with the time that a refresh took, so that a slow search that is left open
// does not keep the server busy.
const PAUSE_FACTOR = 30;
const TIMEOUT_MS = 20_000;
const STALE_TITLE = "Not updated · ";

const notice = document.getElementById("notice");
let timer;
let isRefreshing = false;

async function refresh() {
  let reply;
  try {
    reply = await fetchPage();
    if (wouldMoveARowInUse(reply.page)) reply = await fetchPage(rows().map((row) => row.dataset.row));
  } catch {
    return markStale("The server does not answer. Check that tracker serve is running, and any tunnel to it.");
  }
  const { status, page } = reply;
  // A list turns into a message beside its form, or back, when the sweep in its filter goes or comes.
  const isStillTheList = [document, page].every((it) => it.getElementById("listing"));
  if (isStillTheList || (String(status) === document.body.dataset.status && page.querySelector("main"))) {
    show(page);
  } else if (document.querySelector(".problem") && status < 400) {
    location.reload();
  } else if (status === 401) {
    markStale("The access token has changed.", "Log in again", address());
  } else {
    const words = page.querySelector(".problem h1 + p")?.textContent ?? `The server answered ${status}.`;
    markStale(words, ...(status < 500 ? ["Go to the overview", "/"] : []));
  }
}

// fetch would refuse location.href if that contained a user name.
function address() {
  return location.origin + location.pathname + location.search;
}

async function fetchPage(rowsToKeep) {
  const url = new URL(address());
  if (rowsToKeep) url.searchParams.set("keep", rowsToKeep);
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  return { status: reply.status, page };
}

function rows(page = document) {
  return [...page.querySelectorAll("[data-row]")];
}

// On a touch screen, an element counts as hovered long after the finger has gone.
function underThePointer(selector) {
  return matchMedia("(hover: hover)").matches ? document.querySelector(`${selector}:hover`) : null;
}

// The row under the pointer must keep its place, and the row with the focus must stay in the list.
function wouldMoveARowInUse(page) {
  if (!page.getElementById("listing")) return false;
  const place = (row, within) => rows(within).findIndex(({ id }) => id === row.id);
  const pointed = underThePointer("[data-row]");
  const focused = document.activeElement.closest("[data-row]");
  return (pointed && place(pointed, page) !== place(pointed)) || (focused && place(focused, page) < 0);
}

function show(page) {
  const pointed = underThePointer("tr");
  const top = pointed?.getBoundingClientRect().top;
  for (const part of ["main", "#updated"]) morph(document.querySelector(part), page.querySelector(part));
  if (pointed?.isConnected) scrollBy(0, pointed.getBoundingClientRect().top - top);
  document.title = page.title;
  document.body.classList.remove("stale");
  notice.replaceChildren();
}

function markStale(why, nextStep, href) {
  const since = document.querySelector("#updated time").textContent;
  const words = `Cannot refresh, so this page is as it was at ${since}. ${why} `;
  if (notice.firstChild?.data === words) return; // A screen reader would say it again.
  notice.replaceChildren(words);
  if (nextStep) notice.append(Object.assign(document.createElement("a"), { href, text: nextStep }));
  document.title = STALE_TITLE + document.title.replace(STALE_TITLE, "");
  document.body.classList.add("stale");
}

async function tick() {
  if (isRefreshing) return;
  const began = performance.now();
  isRefreshing = true;
  try {
    await refresh();
  } finally {
    isRefreshing = false;
    const wanted = document.hidden ? MAX_PAUSE_MS : PAUSE_FACTOR * (performance.now() - began);
    clearTimeout(timer);
    timer = setTimeout(tick, Math.min(Math.max(wanted, PAUSE_MS), MAX_PAUSE_MS));
  }
}

document.addEventListener("visibilitychange", () => document.hidden || tick());
document.getElementById("listing")?.addEventListener("pointerleave", () => {
  if (document.getElementById("changed")) tick();
});
timer = setTimeout(tick, PAUSE_MS);
