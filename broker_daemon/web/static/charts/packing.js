// Stacking one host's bars, so that each is as thick as its share of the cores and none hides another.

const MOST_TRACKS = 64;

/**
 * Gives each span ({start, end, cpus}) its `bands`: pairs of top and height, as shares of the row.
 * It has several when the free tracks do not lie together.
 */
export function pack(spans, hostCpus) {
  const freeFrom = new Array(Math.min(Math.max(hostCpus, 1), MOST_TRACKS)).fill(-Infinity);
  const tracksPerCpu = freeFrom.length / Math.max(hostCpus, 1);
  return spans
    .toSorted((a, b) => a.start - b.start || b.cpus - a.cpus)
    .map((span) => {
      const count = Math.min(Math.max(Math.round(span.cpus * tracksPerCpu), 1), freeFrom.length);
      const tracks = adjoining(freeFrom, count, span.start) ?? soonestFree(freeFrom, count, span.start);
      for (const track of tracks) freeFrom[track] = Math.max(freeFrom[track], span.end);
      return { ...span, bands: joined(tracks).map((band) => band.map((amount) => amount / freeFrom.length)) };
    });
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
