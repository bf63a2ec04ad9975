// Keys, forms and tips. Elements have no listeners of their own, so that views can be drawn again freely.

import { html, render } from "./dom.js";
import { address, changed } from "./route.js";

const TIP_GAP = 14;
const tip = document.getElementById("tip");

export function listenForInput(sections) {
  const root = document.documentElement;
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    const isDark = getComputedStyle(root).colorScheme === "dark";
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  });
  document.addEventListener("submit", applySearch);
  document.addEventListener("keydown", (event) => onKey(event, sections));
  document.addEventListener("pointermove", (event) => showTip(event.target, event.clientX, event.clientY));
  document.addEventListener("focusin", ({ target }) => {
    const { left, bottom } = target.getBoundingClientRect();
    showTip(target, left, bottom);
  });
  addEventListener("hashchange", () => (tip.hidden = true));
}

function applySearch(event) {
  event.preventDefault();
  const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim() || null]);
  const regrouped =
    event.target.elements.by && event.target.elements.by.value !== event.target.elements.by.defaultValue;
  location.hash = changed({
    ...Object.fromEntries(values),
    offset: null,
    page: null,
    ...(regrouped && { in: null }),
  });
}

function onKey(event, sections) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") {
    tip.hidden = true;
    if (target.matches("input")) target.blur();
  } else if (target.matches("input")) {
    return;
  } else if (key === "/") {
    event.preventDefault();
    document.querySelector("input")?.select();
  } else if (sections[key - 1]) {
    location.hash = address(sections[key - 1]);
  } else if (key.startsWith("Arrow") && target.closest(".lane")) {
    event.preventDefault();
    neighbour(target, key)?.focus();
  }
}

/** In the Gantt chart, left and right follow a host's bars, and up and down change host. */
function neighbour(focused, key) {
  const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
  const lane = focused.closest(".lane");
  if (key === "ArrowUp" || key === "ArrowDown") {
    const lanes = [...document.querySelectorAll(".lane")];
    return lanes[lanes.indexOf(lane) + step]?.querySelector("a");
  }
  const stops = [...lane.querySelectorAll("a")];
  return stops[stops.indexOf(focused) + step];
}

function showTip(target, x, y) {
  const text = target.closest?.("[data-tip]")?.dataset.tip;
  tip.hidden = !text;
  if (!text) return;
  const [title, ...lines] = text.split("\n");
  render(
    tip,
    html("strong", title),
    lines.map((line) => html("div", line)),
  );
  const fitsBelow = y + TIP_GAP + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(Math.min(x + TIP_GAP, innerWidth - tip.offsetWidth - TIP_GAP), 0)}px`;
  tip.style.top = `${fitsBelow ? y + TIP_GAP : y - TIP_GAP - tip.offsetHeight}px`;
}
