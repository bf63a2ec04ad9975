// The frame of the page. It keeps the header and the view at the current address up to date.

import { Problem, ask } from "./api.js";
import { html, plain, render } from "./dom.js";
import { time } from "./format.js";
import { listenForInput } from "./input.js";
import { empty, sentence } from "./parts.js";
import { address, currentRoute } from "./route.js";
import { gantt } from "./views/gantt.js";
import { host } from "./views/host.js";
import { hosts } from "./views/hosts.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { overview } from "./views/overview.js";
import { sites } from "./views/sites.js";

const REFRESH_MS = 1000;
// A view is `async ({item, query, site, width, memory}) => nodes`. `memory` lasts while the address does.
const SECTIONS = {
  overview: { title: "Overview", view: overview },
  hosts: { title: "Hosts", view: hosts, itemView: host },
  jobs: { title: "Jobs", view: jobs, itemView: job },
  gantt: { title: "Gantt", view: gantt },
  sites: { title: "Sites", view: sites },
};

const main = document.getElementById("view");
let site = null; // the latest overview
let outage = null;
let heardMs = null;
let visit = null; // of one address: its route, its memory and its timer

function drawFrame() {
  const { section, item } = visit.route;
  const links = Object.entries(SECTIONS).map(([name, { title }]) =>
    html("a", { href: address(name), "aria-current": name === section && "page" }, title),
  );
  render(
    document.getElementById("header"),
    html("span.brand", html("img", { src: "icon.svg", alt: "" }), "broker", html("span.muted", site?.site)),
    html("nav", { "aria-label": "Views" }, links),
    html(
      "span.session",
      html("span.muted.wide-only", site?.you),
      html(
        `span.badge.${outage ? "down" : site ? "live" : "idle"}`,
        outage ? "Disconnected" : site ? "Live" : "Connecting",
      ),
      html("button", { id: "theme", "aria-label": "Switch between light and dark", title: "Light or dark" }),
    ),
  );
  const since = heardMs && ` What you see is from ${time(heardMs)}.`;
  render(document.getElementById("outage"), outage && html("p", sentence(outage.message), since));
  main.classList.toggle("stale", Boolean(outage));
  document.title = plain([item, SECTIONS[section]?.title, site?.site, "broker"].filter(Boolean).join(" · "));
}

async function contentOf({ route, memory }) {
  const section = Object.hasOwn(SECTIONS, route.section) ? SECTIONS[route.section] : {};
  const view = route.item ? section.itemView : section.view;
  if (!view) return empty("There is no such view.");
  try {
    return await view({ ...route, site, memory, width: main.clientWidth });
  } catch (problem) {
    if (!(problem instanceof Problem) || problem.isPassing) throw problem;
    return empty(problem.message);
  }
}

async function refresh(own) {
  try {
    // A view that was just opened does not wait for the header's figures.
    if (!site || own.isDrawn) site = await ask("overview");
    const content = await contentOf(own);
    if (own !== visit) return;
    [outage, heardMs] = [null, Date.now()];
    render(main, content);
    main.removeAttribute("aria-busy");
    own.isDrawn = true;
  } catch (problem) {
    if (!(problem instanceof Problem)) throw problem;
    if (own === visit && problem.code !== "busy") outage = problem;
  } finally {
    if (own === visit) {
      drawFrame();
      if (!document.hidden) own.timer = setTimeout(refresh, REFRESH_MS, own);
    }
  }
}

function open() {
  const route = currentRoute();
  if (visit && (visit.route.section !== route.section || visit.route.item !== route.item)) {
    main.replaceChildren();
    main.focus({ preventScroll: true });
  }
  clearTimeout(visit?.timer);
  visit = { route, memory: {} };
  main.setAttribute("aria-busy", "true");
  drawFrame();
  refresh(visit);
}

listenForInput(Object.keys(SECTIONS));
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", () => document.hidden || open());
open();
