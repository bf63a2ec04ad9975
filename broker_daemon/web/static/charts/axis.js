// Round marks for axes.

import { DAY_S, HOUR_S, MINUTE_S, day, minute, second } from "../format.js";

const TIME_STEPS_S = [
  ...[1, 2, 5, 10, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE_S),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR_S),
  ...[1, 2, 7].map((days) => days * DAY_S),
];

/** At most about `most` round local times within the period, each with its label. */
export function timeMarks(fromMs, untilMs, most) {
  const stepS = TIME_STEPS_S.find((each) => (untilMs - fromMs) / 1000 / each <= most) ?? TIME_STEPS_S.at(-1);
  const marks = [];
  const date = new Date(fromMs);
  for (let count = Math.floor((fromMs - date.setHours(0, 0, 0, 0)) / 1000 / stepS) - 1; ; count++) {
    // Counted on the wall clock, so that midnight stays midnight across a change to summer time.
    const at = new Date(date.getFullYear(), date.getMonth(), date.getDate(), 0, 0, count * stepS);
    if (at > untilMs) return marks;
    const label = (count * stepS) % DAY_S === 0 ? day(at) : stepS < MINUTE_S ? second(at) : minute(at);
    if (at >= fromMs) marks.push({ atMs: at.getTime(), label });
  }
}

/** A round amount of at least `value`, whose half is round too. */
export function roundAmount(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [2, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

export const roundDuration = (seconds) =>
  2 * (TIME_STEPS_S.find((step) => 2 * step >= seconds) ?? DAY_S * roundAmount(seconds / DAY_S / 2));
