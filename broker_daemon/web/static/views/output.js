// The end of a job's output, followed as it grows.

import { ask } from "../api.js";
import { html, render } from "../dom.js";
import { card, choices, empty, muted } from "../parts.js";

const KEPT_CHARACTERS = 128 * 1024;

/** Drawn at once from what has been read, since a host may be slow to answer or down. */
export function outputCard(job, query, memory) {
  if (job.command === null)
    return card("Output", null, empty("Only its owner and admins see a job's output."));
  if (!job.started_ms) return card("Output", null, empty("It never started."));
  const stream = query.get("stream");
  if (memory.output?.startedMs !== job.started_ms)
    memory.output = { startedMs: job.started_ms, offset: 0, text: "" };
  const output = memory.output;
  if (!output.isReading && !output.isWhole) readMore(output, job, stream === "stderr");
  const streams =
    job.stderr &&
    choices("Stream", "stream", stream, [
      [null, "stdout"],
      ["stderr", "stderr"],
    ]);
  return card(
    "Output",
    streams,
    html("div", { id: "output", "data-of": `${job.id} ${stream === "stderr"}` }, content(output, job)),
  );
}

async function readMore(output, job, stderr) {
  output.isReading = true;
  try {
    const piece = await ask("output", { id: job.id, stderr, offset: output.offset });
    take(output, piece);
    output.isWhole = piece.ended && Boolean(job.ended_ms) && output.offset >= piece.size;
    output.problem = null;
  } catch (problem) {
    if (problem.code !== "busy") output.problem = problem.message;
    output.isWhole = !problem.isPassing && Boolean(job.ended_ms);
  }
  output.isReading = false;
  const shown = document.getElementById("output");
  if (shown?.dataset.of === `${job.id} ${stderr}`) render(shown, content(output, job));
}

function take(output, piece) {
  if (!output.decoder || piece.offset !== output.offset) {
    Object.assign(output, { decoder: new TextDecoder(), text: "", isCut: piece.offset > 0 });
  }
  const bytes = Uint8Array.from(atob(piece.data), (character) => character.charCodeAt(0));
  const text = output.text + output.decoder.decode(bytes, { stream: true });
  output.isCut ||= text.length > KEPT_CHARACTERS;
  output.text = text.slice(-KEPT_CHARACTERS);
  output.offset = piece.offset + bytes.length;
}

function content({ text, isCut, isWhole, problem, decoder }, job) {
  if (!text) return empty(problem ?? (isWhole ? "It wrote nothing." : decoder ? "Nothing yet." : "Reading…"));
  // A progress bar returns to the start of its line; only its latest state is of use.
  const lines = text.split("\n").map((line) => line.replace(/\r+$/, "").split("\r").at(-1));
  const note =
    problem ?? (isCut && ["Only the end is shown. ", html("code", `broker logs ${job.id}`), " prints all."]);
  return [
    html("div.output", { tabindex: 0 }, html("pre", lines.join("\n"))),
    note && html("p.padded", muted(note)),
  ];
}
