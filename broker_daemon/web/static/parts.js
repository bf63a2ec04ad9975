// The pieces that views are made of.

import { html } from "./dom.js";
import { number, percent } from "./format.js";
import { address, changed, hostAddress, jobAddress } from "./route.js";

const HOSTS_NAMED = 3;

export const link = (href, ...content) => html("a", { href }, content);
export const jobLink = (id) => link(jobAddress(id), id);
export const hostLink = (name) => link(hostAddress(name), name);
export const muted = (...content) => html("span.muted", content);
export const badge = (state, label = state) => html(`span.badge.${state}`, label);

/** A sentence of the site's, in which commands stand between backticks. */
export const sentence = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", part) : part));

export function hostLinks(names, most = HOSTS_NAMED) {
  const links = names.slice(0, most).map((name, index) => [index > 0 && ", ", hostLink(name)]);
  return [links, names.length > most && muted(` +${number(names.length - most)}`)];
}

/** Where a job runs or ran. A peer's hosts have no page here. */
export const place = (job, most) =>
  job.site ? ["site ", link(address("sites"), job.site)] : hostLinks(job.hosts, most);

export const heading = (title, ...rest) => html("div.heading", html("h1", title), rest);

export const card = (title, aside, ...content) =>
  html("section.card", title && html("div.card-head", html("h2", title), aside), content);

export const empty = (title, advice) =>
  html("div.empty", html("strong", title), advice && html("p", sentence(advice)));

export const figure = (href, label, value, note, gauge) =>
  html(
    `${href ? "a" : "div"}.card.figure`,
    { href },
    muted(label),
    html("strong", value),
    muted(note),
    gauge,
  );

export const refusal = (problem) => html("p.refusal", { role: "alert" }, sentence(problem.message));

export const meter = (used, total) =>
  html(
    "span.meter",
    { "aria-hidden": "true" },
    html("span", { style: { width: percent(Math.min(used, total), total) } }),
  );

/** `keys` are pairs of a class and a label. */
export const legend = (keys) =>
  html(
    "div.legend",
    keys.map(([kind, label]) => html(`span.key.${kind}`, label)),
  );

/** Pairs of label and value. Those with no value are left out. */
export const facts = (pairs) =>
  html(
    "dl.facts",
    pairs
      .filter(([, value]) => value || value === 0)
      .map(([label, value]) => [html("dt", label), html("dd", value)]),
  );

/** Each column is [title, classes, row => content]. */
export function table(columns, rows) {
  const head = html(
    "tr",
    columns.map(([title, classes]) => html(`th${classes}`, { scope: "col" }, title)),
  );
  const body = rows.map((row) =>
    html(
      "tr",
      columns.map(([, classes, cell]) => html(`td${classes}`, cell(row))),
    ),
  );
  return html("div.scrolls", html("table", html("thead", head), html("tbody", body)));
}

/** Links that each set one name of the query. `options` are pairs of value and label. */
export function choices(label, name, chosen, options, resets = {}) {
  const links = options.map(([value, text]) =>
    html(
      "a",
      { href: changed({ ...resets, [name]: value }), "aria-current": value === chosen && "true" },
      text,
    ),
  );
  return html("nav.choices", { "aria-label": label }, links);
}

/** Links in a row. `steps` are pairs of a label and the changes to the query, or null if there is no such step. */
export const buttons = (label, steps) =>
  html(
    "nav.choices",
    { "aria-label": label },
    steps.map(([text, changes]) => (changes ? link(changed(changes), text) : muted(text))),
  );

/** Text boxes that set names of the query on Enter. Each field is [name, label, placeholder, classes]. */
export function search(query, fields) {
  const boxes = fields.map(([name, label, placeholder, classes = ""]) =>
    html(
      `label${classes}`,
      html("span", label),
      html("input", {
        name,
        placeholder,
        value: query.get(name) ?? "",
        autocomplete: "off",
        spellcheck: "false",
      }),
    ),
  );
  return html("form.search", { role: "search" }, boxes, html("button", "Apply"));
}

export function pager(offset, pageSize, matching) {
  if (matching <= pageSize && !offset) return null;
  const last = Math.min(offset + pageSize, matching);
  return html(
    "div.pager",
    muted(`${number(Math.min(offset + 1, last))}–${number(last)} of ${number(matching)}`),
    buttons("Pages", [
      ["Previous", offset > 0 && { offset: Math.max(offset - pageSize, 0) || null }],
      ["Next", last < matching && { offset: last }],
    ]),
  );
}
