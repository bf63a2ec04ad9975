// Asking the dashboard's server, and the site's clock.

let clockOffsetMs = 0;

export class Problem extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  /** Whether asking again may help. */
  get isPassing() {
    return ["unreachable", "outcome_unknown", "busy", "gone"].includes(this.code);
  }
}

/** The time at the site, since this machine's clock may differ. */
export const now = () => Date.now() + clockOffsetMs;

export async function ask(question, request = {}) {
  let response;
  let answer;
  try {
    response = await fetch(`api/${question}?q=${encodeURIComponent(JSON.stringify(request))}`);
    answer = await response.json();
  } catch {
    throw response?.status === 400
      ? new Problem("too_large", "That is too long to ask. Shorten the filter.")
      : new Problem("gone", "`broker dashboard` has stopped. Start it again, and open its new address.");
  }
  if (!response.ok) throw new Problem(answer.code, answer.message);
  if (answer.now_ms) clockOffsetMs = answer.now_ms + Number(response.headers.get("Age-Ms")) - Date.now();
  return answer;
}

/** The answer, or the Problem if the site refuses: for what a view shows in place. */
export const askOrRefusal = (question, request) =>
  ask(question, request).catch((problem) => (problem.isPassing ? Promise.reject(problem) : problem));
