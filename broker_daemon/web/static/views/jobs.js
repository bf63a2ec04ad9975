import { Problem, askOrRefusal, now } from "../api.js";
import { html } from "../dom.js";
import { duration, number, size, sum, time, words } from "../format.js";
import {
  badge,
  buttons,
  card,
  choices,
  empty,
  heading,
  jobLink,
  muted,
  place,
  refusal,
  search,
  table,
} from "../parts.js";
import { jobAddress } from "../route.js";
import { starts } from "./starts.js";

const PAGE = 50;
const STATES = ["running", "pending", "held", "delegated", "succeeded", "failed", "cancelled"];
// An array that runs may have tasks in these states too, and the overview counts them.
const LISTED_BY_TASK = ["pending", "held", "failed"];
const JOB_ID = /^\d+(_\d+|_\[[\d,:-]+\])?$/;

export async function jobs({ query, site, memory }) {
  const [text, state, owner, array] = ["q", "state", "owner", "array"].map((name) => query.get(name));
  const order = array
    ? { ids: [array], tasks: true }
    : { newest_first: true, tasks: LISTED_BY_TASK.includes(state) };
  const page = await askOrRefusal("jobs", {
    ...order,
    ...(text && (JOB_ID.test(text) ? { ids: [text] } : { name: /[*?]/.test(text) ? text : `*${text}*` })),
    ignore_case: true,
    owner,
    states: state ? [state] : [],
    limit: PAGE,
    page: query.get("page"),
  });
  const top = [
    heading(
      array ? ["Tasks of job ", jobLink(array)] : "Jobs",
      choices("State", "state", state, [[null, "All"], ...STATES.map((each) => [each, each])], {
        page: null,
      }),
      choices(
        "Whose",
        "owner",
        owner,
        [
          [null, "Everyone"],
          [site.you, "Mine"],
        ],
        { page: null },
      ),
    ),
    search(query, [
      ["q", "Search", "An id, or part of a name", ".grows"],
      ["owner", "User", "Anyone"],
    ]),
  ];
  if (page instanceof Problem) return [top, refusal(page)];
  const steps = [
    ["First", query.has("page") && { page: null }],
    ["Next", page.next_page && { page: page.next_page }],
  ];
  const pages = steps.some(([, changes]) => changes) && html("div.pager", buttons("Pages", steps));
  const nothing = query.size
    ? empty(page.next_page ? "None on this page." : "No job matches.")
    : empty("No jobs yet.", "Try `broker submit -- hostname`.");
  const startOf = starts(page.jobs, site.you, memory);
  return [top, card(null, null, page.jobs.length ? table(columns(startOf), page.jobs) : nothing, pages)];
}

/** How it ended, where the state alone does not say. */
export function ending(job) {
  if (job.out_of_contact) return "out of contact";
  if (!job.reason || job.state === "succeeded") return null;
  const phrases = {
    exit: `exit ${job.exit_code}`,
    signal: `signal ${job.signal ?? ""}`,
    launch_failed: "could not start",
  };
  return phrases[job.reason] ?? words(job.reason);
}

/** An array's tasks as one bar, by state. */
export function progress(tasks) {
  const total = sum(Object.values(tasks));
  const present = ["succeeded", "failed", "cancelled", "running", "delegated", "pending", "held"].filter(
    (state) => tasks[state],
  );
  return html(
    "span.meter.stacked",
    { "data-tip": ["Tasks", ...present.map((state) => `${number(tasks[state])} ${state}`)].join("\n") },
    present.map((state) => html(`span.${state}`, { style: { flexGrow: tasks[state] / total } })),
  );
}

function where(job) {
  if (!job.tasks) return place(job, 2);
  const ended = sum(["succeeded", "failed", "cancelled"].map((state) => job.tasks[state] ?? 0));
  return html(
    "span.use",
    progress(job.tasks),
    number(ended),
    muted(` / ${number(sum(Object.values(job.tasks)))}`),
  );
}

const waited = (job) => duration(((job.started_ms ?? job.ended_ms ?? now()) - job.submitted_ms) / 1000);
const ran = (job) => job.started_ms && duration(((job.ended_ms ?? now()) - job.started_ms) / 1000);

const columns = (startOf) => [
  ["Job", ".strong", (job) => jobLink(job.id)],
  ["Name", ".fills", (job) => html("a.quiet", { href: jobAddress(job.id), tabindex: -1 }, job.name)],
  ["User", ".wide-only", (job) => [job.owner, job.origin && muted(` from ${job.origin}`)]],
  ["State", "", (job) => [badge(job.state), " ", muted(ending(job) ?? startOf(job))]],
  ["Where, or tasks ended", ".wide-only", where],
  ["Cores", ".number.wide-only", (job) => number(job.cpus)],
  ["Memory", ".number.wide-only", (job) => job.memory_mb && size(job.memory_mb)],
  ["Submitted", ".number.wide-only", (job) => time(job.submitted_ms)],
  ["Waited", ".number.wide-only", waited],
  ["Ran", ".number", ran],
];
