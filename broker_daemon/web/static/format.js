// Numbers and times for people.

export const MINUTE_S = 60;
export const HOUR_S = 3600;
export const DAY_S = 86400;

const formatter = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (value) => WHOLE.format(value < 10 ? Math.round(10 * value) / 10 : Math.round(value));
export const compact = COMPACT.format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const words = (name) => name.replaceAll("_", " ");

export const minute = formatter({ hour: "2-digit", minute: "2-digit" });
export const second = formatter({ timeStyle: "medium" });
export const day = formatter({ weekday: "short", day: "numeric", month: "short" });
const dayWithYear = formatter({ dateStyle: "medium" });

/** To the second today, and with its date otherwise. */
export function time(atMs) {
  const [then, today] = [new Date(atMs), new Date()];
  if (then.toDateString() === today.toDateString()) return second(then);
  return `${then.getFullYear() === today.getFullYear() ? day(then) : dayWithYear(then)} ${minute(then)}`;
}

/** In its two largest units, such as `2h 5m`. */
export function duration(seconds) {
  if (seconds < 10) return `${number(Math.max(seconds, 0))}s`;
  const units = [
    [DAY_S, "d"],
    [HOUR_S, "h"],
    [MINUTE_S, "m"],
    [1, "s"],
  ];
  const whole = Math.round(seconds);
  const first = units.findIndex(([length]) => whole >= length);
  const [[length, unit], smaller] = units.slice(first);
  const rest = smaller ? Math.floor((whole % length) / smaller[0]) : 0;
  return `${Math.floor(whole / length)}${unit}${rest ? ` ${rest}${smaller[1]}` : ""}`;
}

export function size(mebibytes) {
  const power = Math.min(Math.max(Math.floor(Math.log2(mebibytes) / 10), 0), 3);
  return `${number(mebibytes / 1024 ** power)} ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** As it could be pasted into a shell. */
export const commandLine = (command) =>
  command
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
