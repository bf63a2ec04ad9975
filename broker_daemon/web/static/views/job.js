import { ask, askOrRefusal, now } from "../api.js";
import { html } from "../dom.js";
import { commandLine, counted, duration, number, size, time, words } from "../format.js";
import {
  badge,
  card,
  facts,
  heading,
  hostLinks,
  jobLink,
  legend,
  link,
  muted,
  place,
  refusal,
  sentence,
} from "../parts.js";
import { address } from "../route.js";
import { ending, progress } from "./jobs.js";
import { outputCard } from "./output.js";
import { wholeId } from "./starts.js";

const HOSTS_NAMED = 20;

export async function job({ item, query, memory }) {
  const id = wholeId(item);
  const detail = await ask("job", { id });
  const runsAtPeer = detail.site && detail.started_ms;
  const waits =
    !runsAtPeer &&
    ["pending", "held", "delegated"].some((state) => detail.state === state || detail.tasks?.[state]);
  const why = waits && (await askOrRefusal("why", { id }));
  return [
    heading(
      [link(address("jobs"), "Jobs"), " / ", id, html("span.subtitle", detail.name)],
      badge(detail.state),
      muted(ending(detail)),
    ),
    html(
      "div.columns",
      html(
        "div.stack",
        why && whyCard(why),
        detail.tasks ? tasksCard(detail) : !why && outputCard(detail, query, memory),
        detail.script && card("Script", null, html("pre", detail.script)),
      ),
      html(
        "div.stack",
        card("Timeline", null, timeline(detail, why)),
        card("Request", null, request(detail)),
      ),
    ),
  ];
}

function estimate(why) {
  if (why.starts_now) return "It is about to start.";
  if (!why.estimated_start_ms) return null;
  const when = `${time(why.estimated_start_ms)}, in ${duration((why.estimated_start_ms - now()) / 1000)}`;
  return why.is_planned
    ? `Planned to start by ${when}`
    : `${why.is_lower_bound ? "Not expected before" : "Expected to start at"} ${when}`;
}

function whyCard(why) {
  if (why instanceof Error) return card("Why it waits", null, refusal(why));
  const requirements = why.requirements.map(({ text, hosts, hint }) =>
    html("li", html("code", text), ` holds on ${number(hosts)} of ${counted(why.hosts, "host")}. `, hint),
  );
  const jobId = why.id.split("_")[0];
  const changes = why.changes.map(({ options }) =>
    html("li", html("code", `broker update ${jobId} ${options}`)),
  );
  return card(
    "Why it waits",
    null,
    html(
      "div.padded.prose",
      estimate(why) && html("p.lead", estimate(why)),
      why.reasons.map((reason) => html("p", sentence(reason))),
      requirements.length > 0 && html("ul", requirements),
      changes.length > 0 && [html("p", "It would start now with one of these:"), html("ul", changes)],
    ),
  );
}

function tasksCard({ id, tasks }) {
  const keys = Object.entries(tasks).map(([state, count]) => [
    state,
    link(address("jobs", { array: id, state }), `${number(count)} ${state}`),
  ]);
  return card(
    "Tasks",
    link(address("jobs", { array: id }), "List them"),
    html("div.padded.prose", progress(tasks), legend(keys)),
  );
}

function timeline(job, why) {
  const between = (fromMs, untilMs) => duration((untilMs - fromMs) / 1000);
  const events = [
    ["idle", job.submitted_ms, job.origin ? `Came from site ${job.origin}` : `Submitted by ${job.owner}`],
  ];
  job.attempts.forEach((attempt, position) => {
    const title = attempt.number > 1 ? `Attempt ${attempt.number} started on ` : "Started on ";
    const hosts = hostLinks(
      attempt.grants.map(([host]) => host),
      HOSTS_NAMED,
    );
    const wait = attempt.number === 1 && `after waiting ${between(job.submitted_ms, attempt.started_ms)}`;
    events.push(["running", attempt.started_ms, [title, hosts], wait]);
    if (attempt.ended_ms && (position < job.attempts.length - 1 || !job.ended_ms)) {
      events.push([
        "failed",
        attempt.ended_ms,
        `Attempt ${attempt.number} ended: ${ending(attempt) ?? "stopped"}`,
        attempt.message,
      ]);
    }
  });
  if (job.site && job.started_ms) {
    events.push([
      "delegated",
      job.started_ms,
      ["Started at ", place(job)],
      `on ${job.hosts.slice(0, HOSTS_NAMED).join(", ")}`,
    ]);
  }
  if (job.tasks && job.started_ms) events.push(["running", job.started_ms, "First task started"]);
  if (job.ended_ms) {
    const ran = job.started_ms ? ` after ${between(job.started_ms, job.ended_ms)}` : "";
    events.push([
      job.state,
      job.ended_ms,
      `${job.state[0].toUpperCase()}${job.state.slice(1)}${ran}`,
      job.message,
    ]);
  } else if (job.state === "running" && job.time_limit_s && !job.tasks) {
    events.push(["planned", job.started_ms + 1000 * job.time_limit_s, "Time limit"]);
  } else if (why?.estimated_start_ms && !job.tasks) {
    events.push(["planned", why.estimated_start_ms, why.is_planned ? "Planned start" : "Estimated start"]);
  }
  const items = events.map(([kind, atMs, title, note]) =>
    html(`li.${kind}`, html("div", title, note && html("p.muted", sentence(note))), html("time", time(atMs))),
  );
  return html("ol.timeline", items);
}

function request(job) {
  const code = (text) => text && html("code", text);
  const after = job.after.slice(0, HOSTS_NAMED).map((each) => {
    const [condition, id] = each.split(":");
    return html("div", jobLink(id), muted(` ${words(condition)}`));
  });
  return facts([
    ["User", link(address("jobs", { owner: job.owner }), job.owner)],
    ["Part of", job.id.includes("_") && jobLink(job.id.split("_")[0])],
    ["Provenance", job.provenance.length > 1 && job.provenance.join(" → ")],
    ["Array", job.array],
    ["Queue", job.queue],
    [
      "Cores",
      [number(job.cpus), job.cpu_ms > 0 && muted(` · used ${duration(job.cpu_ms / 1000)} of CPU time`)],
    ],
    [
      "Memory",
      job.memory_mb && [
        size(job.memory_mb),
        job.peak_memory_kb > 0 && muted(` · peak ${size(job.peak_memory_kb / 1024)}`),
      ],
    ],
    ["GPUs", job.gpus || null],
    ["Time limit", job.time_limit_s ? duration(job.time_limit_s) : "none"],
    ["Resources", code(job.resources.join(" or "))],
    ["Requires", code(job.require)],
    ["Ranks by", code(job.rank)],
    ["Priority", job.priority || null],
    ["Retries", job.retries || null],
    ["Reservation", job.reservation],
    [
      "After",
      after.length > 0 && [
        after,
        job.after.length > after.length && muted(`and ${number(job.after.length - after.length)} more`),
      ],
    ],
    ...Object.entries(job.attributes ?? {}).map(([name, text]) => [name, code(text)]),
    [job.script ? "Arguments" : "Command", code(commandLine(job.command ?? []))],
    ["Directory", code(job.directory)],
    ["Output", code(job.stdout)],
    ["Errors", code(job.stderr)],
  ]);
}
