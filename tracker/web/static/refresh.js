// This script fetches the page periodically, and replaces the elements marked `data-live`.

const PAUSE_MS = 10_000;
const MAX_PAUSE_MS = 60_000;
// The pause grows with the time that a refresh took, so that a slow search that is left open
// does not keep the server busy.
const PAUSE_FACTOR = 30;
const TIMEOUT_MS = 30_000;

let timer;

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    // fetch would refuse location.href if that contained a user name.
    const address = location.origin + location.pathname + location.search;
    const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (document.querySelector(".problem")) return location.reload();
    for (const part of document.querySelectorAll("[data-live]")) {
      swap(part, page.getElementById(part.id));
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

// Replace an element's content, unless text in it is selected. Keep the keyboard focus in place.
function swap(part, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(part, true)) return;
  const focused = [...part.querySelectorAll("a")].indexOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

async function tick() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  const pause = Math.min(PAUSE_FACTOR * (performance.now() - began), MAX_PAUSE_MS);
  clearTimeout(timer);
  timer = setTimeout(tick, Math.max(pause, PAUSE_MS));
}

document.addEventListener("visibilitychange", tick);
timer = setTimeout(tick, PAUSE_MS);
