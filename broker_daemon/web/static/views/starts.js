// When the user's own waiting jobs will start, for lists.

import { Problem, ask, now } from "../api.js";
import { html } from "../dom.js";
import { duration, time } from "../format.js";

export const STARTS_SHOWN = 5;
const KEPT_MS = 10_000; // an estimate is a rehearsal of the queue, which is too costly for every second

/** A range of tasks has no page of its own, so it goes by its array. */
export const wholeId = (id) => id.replace(/_\[.*/, "");

/** Gives `job => nodes`, from the estimates so far. Newer ones come meanwhile, for the next drawing. */
export function starts(jobs, you, memory) {
  const known = (memory.starts ??= { byId: new Map(), isAsking: false });
  const waiting = jobs.filter((job) => job.owner === you && job.state === "pending").slice(0, STARTS_SHOWN);
  const ids = waiting.map((job) => wholeId(job.id));
  known.byId = new Map([...known.byId].filter(([id]) => ids.includes(id)));
  if (!known.isAsking) renew(known, ids);
  return (job) => job.state === "pending" && label(known.byId.get(wholeId(job.id))?.why);
}

async function renew(known, ids) {
  known.isAsking = true;
  try {
    for (const id of ids) {
      if (Date.now() - (known.byId.get(id)?.askedMs ?? 0) < KEPT_MS) continue;
      const why = await ask("why", { id });
      known.byId.set(id, { why, askedMs: Date.now() });
    }
  } catch (problem) {
    if (!(problem instanceof Problem)) throw problem; // the frame tells of outages
  } finally {
    known.isAsking = false;
  }
}

function label(why) {
  if (!why) return null;
  const atMs = why.estimated_start_ms;
  const title = atMs ? `At ${time(atMs)}, if every job runs to its time limit` : "Why it waits";
  return html("span.start", { "data-tip": [title, ...why.reasons].join("\n") }, phrase(why));
}

function phrase({ starts_now: startsNow, estimated_start_ms: atMs, is_lower_bound: isLowerBound }) {
  if (startsNow) return "about to start";
  if (!atMs) return "no estimate yet";
  return `starts in ${duration((atMs - now()) / 1000)}${isLowerBound ? " or later" : ""}`;
}
