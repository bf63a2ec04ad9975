// The address holds all that a view shows: `#/jobs/12?stream=stderr`.

export function currentRoute() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [section, item] = path.split("/");
  return {
    section: section || "overview",
    item: item ? new URLSearchParams(`item=${item}`).get("item") : null, // never throws on a stray %
    query: new URLSearchParams(search),
  };
}

function withQuery(path, query, changes) {
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values ?? []].flat()) query.append(name, value);
  }
  return `#/${path}${query.size ? `?${query}` : ""}`;
}

export const address = (section, query = {}) => withQuery(section, new URLSearchParams(), query);
export const jobAddress = (id) => `#/jobs/${encodeURIComponent(id)}`;
export const hostAddress = (name) => `#/hosts/${encodeURIComponent(name)}`;

/** The current address with some of its query changed. Null takes a name out; an array repeats it. */
export function changed(changes) {
  const { section, item, query } = currentRoute();
  return withQuery(item ? `${section}/${encodeURIComponent(item)}` : section, query, changes);
}

/** A whole number from the query, or the fallback. */
export function integer(query, name, fallback, least = 0, most = Number.MAX_SAFE_INTEGER) {
  const value = Number.parseInt(query.get(name), 10);
  return value >= least && value <= most ? value : fallback;
}
