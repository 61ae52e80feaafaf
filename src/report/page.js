// Keeps the status page current, and copies fixes.
"use strict";

const EVERY_MS = 2000;
const GIVE_UP_MS = 4000;
const parts = (page) => [...page.querySelectorAll("main > [id]")];
const shown = new Map(parts(document).map((part) => [part.id, part.outerHTML]));

async function refresh() {
  try {
    const answer = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(GIVE_UP_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (!answer.ok || !page.getElementById("summary")) throw new Error("not the status page");
    // Only the parts that changed are replaced, so a selection or the focus survives.
    for (const part of parts(page)) {
      if (shown.get(part.id) === part.outerHTML) continue;
      shown.set(part.id, part.outerHTML);
      document.getElementById(part.id)?.replaceWith(part);
    }
    document.title = page.title;
    document.getElementById("lost").hidden = true;
  } catch {
    document.title = "No contact with the exporter";
    document.getElementById("lost").hidden = false;
  }
  setTimeout(refresh, EVERY_MS);
}
setTimeout(refresh, EVERY_MS);

// The Clipboard API is missing over plain HTTP, which is how a node is usually reached.
function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return copied;
}

document.addEventListener("click", ({ target }) => {
  if (!target.dataset?.copy) return;
  target.textContent = copy(target.dataset.copy) ? "Copied" : "Not copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
