// Stacking one host's bars, so that each is as thick as its share of the cores and none hides another.

const MOST_TRACKS = 64;

/**
 * Gives each span ({start, end, cpus}) its `bands`: pairs of top and height, as shares of the row.
 * It has several when the free tracks do not lie together. A span's `guests` are stacked within it.
 */
export function pack(spans, hostCpus) {
  const cpus = Math.max(hostCpus, 1);
  const count = Math.min(cpus, MOST_TRACKS);

  function place(some, room) {
    const freeFrom = room.map(() => -Infinity);
    return some
      .toSorted((a, b) => a.start - b.start || b.cpus - a.cpus)
      .flatMap((span) => {
        const needed = Math.min(Math.max(Math.round((span.cpus * count) / cpus), 1), room.length);
        const taken = adjoining(freeFrom, needed, span.start) ?? soonestFree(freeFrom, needed, span.start);
        for (const each of taken) freeFrom[each] = Math.max(freeFrom[each], span.end);
        const tracks = taken.map((each) => room[each]);
        const bands = joined(tracks).map((band) => band.map((amount) => amount / count));
        return [{ ...span, bands }, ...(span.guests ? place(span.guests, tracks) : [])];
      });
  }

  return place(spans, [...Array(count).keys()]);
}

function adjoining(freeFrom, count, start) {
  let length = 0;
  const last = freeFrom.findIndex((from) => (length = from <= start ? length + 1 : 0) === count);
  return last < 0 ? null : Array.from({ length: count }, (_, position) => last - count + 1 + position);
}

function soonestFree(freeFrom, count, start) {
  const wait = (track) => Math.max(freeFrom[track], start);
  return [...freeFrom.keys()]
    .sort((a, b) => wait(a) - wait(b))
    .slice(0, count)
    .sort((a, b) => a - b);
}

function joined(tracks) {
  const bands = [];
  tracks.forEach((track, position) => {
    if (track === tracks[position - 1] + 1) bands.at(-1)[1] += 1;
    else bands.push([track, 1]);
  });
  return bands;
}
