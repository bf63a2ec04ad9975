// A map of hosts, with a square for each.

import { svg } from "../dom.js";

const WIDTH = 240;
const HEIGHT = 96;
const LARGEST = 20;

export const TILE_KEYS = [
  ["tile-0", "Idle"],
  ["tile-2", "Partly used"],
  ["tile-4", "Full"],
  ["tile-d", "Drained"],
  ["tile-x", "Down"],
];

/** `tiles` has a character for each host. Alike squares share a path, so ten thousand are quick to draw. */
export function tileMap(tiles, stretch = 1) {
  const width = WIDTH * stretch;
  const columns = Math.ceil(width / Math.min(Math.sqrt((width * HEIGHT) / tiles.length), LARGEST));
  const paths = {};
  [...tiles].forEach((kind, position) => {
    paths[kind] =
      `${paths[kind] ?? ""}M${position % columns} ${Math.floor(position / columns)}h.84v.84h-.84z`;
  });
  return svg(
    "svg.tiles",
    { viewBox: `0 0 ${columns} ${Math.ceil(tiles.length / columns)}`, "aria-hidden": "true" },
    Object.entries(paths).map(([kind, d]) => svg(`path.tile-${kind}`, { d })),
  );
}
