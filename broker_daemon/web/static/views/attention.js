// What an admin should look at, the gravest first.

import { now } from "../api.js";
import { html } from "../dom.js";
import { HOUR_S, counted, duration, number, percent } from "../format.js";
import { hostLink, link, sentence } from "../parts.js";
import { address, jobAddress } from "../route.js";

const LONG_WAIT_S = HOUR_S;
const GRAVE_FAILURE_SHARE = 0.25;

const item = (kind, title, ...notes) =>
  html(
    `li.${kind}`,
    html(
      "div",
      html("strong", title),
      notes.flat().map((note) => html("p.muted", note)),
    ),
  );

export function attention(site, totals) {
  const items = [
    !site.total.cpus && site.tasks.pending > 0 && item("failed", "Jobs wait, and no host is up"),
    hostsItem(site, "failed", "down", ["down"]),
    site.out_of_contact > 0 &&
      item(
        "failed",
        `${counted(site.out_of_contact, "job")} out of contact`,
        "They count as running until their hosts are heard from, or declared lost.",
      ),
    site.degraded_reservations > 0 &&
      item(
        "failed",
        `${counted(site.degraded_reservations, "reservation")} degraded`,
        html("span", sentence("`broker reserve list` says what each lacks.")),
      ),
    ...site.closed_peers.map(peerItem),
    failures(totals),
    hostsItem(site, "pending", "drained", ["draining", "drained"]),
    longWait(site.longest_wait),
  ].filter(Boolean);
  return html(
    "ul.attention",
    items.length
      ? items
      : item("succeeded", "Nothing", "No host is down, and no job has failed or waited long."),
  );
}

function hostsItem(site, kind, word, states) {
  const count = states.reduce((total, state) => total + (site.hosts[state] ?? 0), 0);
  const named = site.unavailable.filter((host) => states.includes(host.state)).slice(0, 3);
  const title = link(address("hosts", { state: word }), `${counted(count, "host")} ${word}`);
  return (
    count > 0 &&
    item(
      kind,
      title,
      named.map((host) => html("span", hostLink(host.name), `: ${host.reason}`)),
    )
  );
}

function peerItem({ name, state, reason, delegated_now: there }) {
  const title = link(address("sites"), `Site ${name} is ${state}`);
  return item(
    there ? "failed" : "pending",
    title,
    [there && `It has ${counted(there, "job")} of ours.`, reason].filter(Boolean),
  );
}

function failures({ failed, succeeded, periodS }) {
  const title = link(
    address("jobs", { state: "failed" }),
    `${counted(failed, "job")} failed in the last ${duration(periodS)}`,
  );
  const ended = failed + succeeded;
  return (
    failed > 0 &&
    item(
      failed > GRAVE_FAILURE_SHARE * ended ? "failed" : "pending",
      title,
      `${percent(failed, ended)} of the ${number(ended)} that ended`,
    )
  );
}

function longWait(job) {
  const waitedS = job ? (now() - job.submitted_ms) / 1000 : 0;
  return (
    waitedS > LONG_WAIT_S &&
    item(
      "pending",
      link(jobAddress(job.id), `Job ${job.id} has waited ${duration(waitedS)}`),
      `${job.name}, of ${job.owner}`,
    )
  );
}
