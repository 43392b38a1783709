// Every page works without this. It keeps pages fresh, fetches their slow parts, and shows times in the reader's zone.

const REFRESH_MS = 2000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

/** @param {ParentNode} scope */
function localiseTimes(scope) {
  for (const time of scope.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const isToday = moment.toDateString() === new Date().toDateString();
    const clock = moment.toLocaleTimeString(undefined, { hour12: false });
    time.title = time.dateTime;
    time.textContent = isToday ? clock : `${moment.toLocaleDateString(undefined, { dateStyle: "medium" })} ${clock}`;
  }
}

/** @param {string} url */
async function fetchPage(url) {
  const response = await fetch(url);
  if (response.redirected) {
    location.reload();
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localiseTimes(page);
  return page;
}

/**
 * Leaves alone what the reader is selecting, and gives the focus back to the control that had it.
 * @param {Element} old
 * @param {Element} fresh
 */
function swap(old, fresh) {
  const selection = getSelection();
  if (
    old.isEqualNode(fresh) ||
    (selection && !selection.isCollapsed && old.contains(selection.anchorNode)) ||
    old.querySelector(":active")
  ) {
    return;
  }
  const controls = (/** @type {Element} */ part) => [...part.querySelectorAll("a, button")];
  const focused = controls(old).find((control) => control === document.activeElement);
  old.replaceWith(fresh);
  const same = controls(fresh).find((control) => control.isEqualNode(focused ?? null));
  if (same instanceof HTMLElement) {
    same.focus({ preventScroll: true });
  }
}

async function refresh() {
  if (!document.hidden) {
    const page = await fetchPage(location.href).catch(() => null);
    const isWhole = page?.getElementById("now") != null;
    document.getElementById("offline")?.toggleAttribute("hidden", isWhole);
    for (const old of document.querySelectorAll("[data-live], [data-fresh]")) {
      const fresh = isWhole && page?.getElementById(old.id);
      if (fresh) {
        swap(old, fresh);
      }
    }
  }
  if (document.querySelector("[data-live]")) {
    setTimeout(refresh, REFRESH_MS);
  }
}

/** @param {Element} part */
async function loadLater(part) {
  const link = part.querySelector("a");
  if (!link) {
    return;
  }
  const waiting = Object.assign(document.createElement("p"), {
    className: "loading",
    role: "status",
    textContent: "Asking the broker…",
  });
  part.replaceChildren(waiting);
  const content = (await fetchPage(link.href).catch(() => null))?.getElementById("content");
  link.textContent = "No answer. Try again";
  part.replaceChildren(...(content ? content.childNodes : [link]));
  if (content) {
    part.removeAttribute("data-later");
  }
}

document.addEventListener("DOMContentLoaded", () => {
  localiseTimes(document);
  document.querySelectorAll("[data-later=now]").forEach(loadLater);
  if (document.querySelector("[data-live]")) {
    setTimeout(refresh, REFRESH_MS / 2);
  }
});

document.addEventListener("click", (event) => {
  const target = event.target instanceof Element ? event.target : root;
  const later = target.closest("a")?.closest("[data-later]");
  if (later) {
    event.preventDefault();
    loadLater(later);
  } else if (target.closest("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  } else if (target.id === "theme") {
    root.dataset.theme =
      (root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark"
        ? "light"
        : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  }
});

document.addEventListener("submit", (event) => {
  // A download leaves the page as it is.
  if (event.target instanceof Element && !event.target.matches("[action$='/export']")) {
    event.submitter?.setAttribute("aria-busy", "true");
  }
});

addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll("[aria-busy]")) {
    button.removeAttribute("aria-busy");
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
