import { ask } from "../api.js";
import { html } from "../dom.js";
import { HOUR_S, duration, number, sum } from "../format.js";
import { badge, card, empty, figure, heading, legend, muted, table } from "../parts.js";
import { address } from "../route.js";

export async function sites() {
  const { peers, local } = await ask("sites");
  if (!peers.length) {
    const advice = "Sites that are joined lend each other their idle cores. See `broker site --help`.";
    return [heading("Sites"), card(null, null, empty("This site has no peers.", advice))];
  }
  const total = (field) => sum(peers.map((peer) => peer[field]));
  const ever = (field) => `${number(total(field))} so far`;
  const figures = [
    figure(
      address("jobs", { state: "delegated" }),
      "Our jobs at peers",
      number(total("delegated_now")),
      `${ever("delegated")}; ${number(local)} submitted here`,
    ),
    figure(null, "Their jobs here", number(total("foreign_now")), ever("foreign")),
    figure(null, "Borrowed", coreTime(total("borrowed_core_s")), "of peers' cores"),
    figure(null, "Lent", coreTime(total("lent_core_s")), "of our cores"),
  ];
  const keys = legend([
    ["delegated", "Borrowed"],
    ["succeeded", "Lent"],
  ]);
  return [heading("Sites"), html("div.figures", figures), card("Peers", keys, peerTable(peers))];
}

const coreTime = (seconds) => (seconds < HOUR_S ? duration(seconds) : `${number(seconds / HOUR_S)} h`);

function peerTable(peers) {
  const most = Math.max(1, ...peers.flatMap((peer) => [peer.borrowed_core_s, peer.lent_core_s]));
  const side = (kind, seconds) =>
    html("span", html(`span.${kind}`, { style: { width: `${(100 * seconds) / most}%` } }));
  const balance = (peer) =>
    html(
      "span.balance",
      { "aria-hidden": "true" },
      side("delegated", peer.borrowed_core_s),
      side("succeeded", peer.lent_core_s),
    );
  const jobs = (now, ever) => [number(now), muted(` · ${number(ever)} so far`)];
  const room = ({ free_cpus: free, size }) => [
    free === null ? muted("–") : number(free),
    size !== null && muted(` / ${number(size)}`),
  ];
  return table(
    [
      ["Site", ".strong", (peer) => peer.name],
      ["State", "", (peer) => badge(peer.state)],
      ["Free cores", ".number.wide-only", room],
      ["Our jobs there", ".number.wide-only", (peer) => jobs(peer.delegated_now, peer.delegated)],
      ["Its jobs here", ".number.wide-only", (peer) => jobs(peer.foreign_now, peer.foreign)],
      ["Borrowed", ".number", (peer) => coreTime(peer.borrowed_core_s)],
      ["", ".wide-only", balance],
      ["Lent", "", (peer) => coreTime(peer.lent_core_s)],
      ["Note", ".wraps.wide-only", (peer) => muted(peer.reason)],
    ],
    peers,
  );
}
