"use strict";

const HISTORY_SECONDS = 120;
const TRAFFIC_SECONDS = 5; // each server's figures are averaged over this long
const ROSTER_SECONDS = 10; // each list of members costs etcd a read of them all
const UNAUTHORIZED = 401;
const NOTHING = "\u2013";

let readings = []; // of /ring, oldest first, each with its `time` in seconds
let points = []; // what happened between one reading and the next
let rings = { generation: 0 };
let roster = { members: [] }; // the last answer of /group, and when and why it was asked for
let token = { text: "", refused: false }; // kept in memory alone

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// Steps of the golden angle keep neighbours apart, however many servers there are.
const colour = (index) => `oklch(${[60, 76, 68][index % 3]}% 0.14 ${(285 + index * 137.508) % 360})`;

// Elements. Strings only ever become text nodes, so no key or name is read as markup.

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

const badge = (tone, text) => html("span", `badge ${tone}`, text);

// Leaves alone what has not changed, so that text can be selected.
function show(parent, ...children) {
  const fresh = parent.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

// Each column is [heading, class, function from an item and its index to the cell's content].
function table(columns, items) {
  const row = (item, index) =>
    html("tr", "", ...columns.map(([, kind, cell]) => html("td", kind, ...[cell(item, index)].flat())));
  const headings = columns.map(([heading, kind]) => html("th", kind, heading));
  return html("table", "", html("thead", "", html("tr", "", ...headings)), html("tbody", "", ...items.map(row)));
}

// Numbers as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const orNothing = (format) => (value) => (Number.isFinite(value) ? format(value) : NOTHING);
const amount = orNothing((value) => compact.format(value));
const percent = orNothing((value) => `${(100 * value).toFixed(1)}%`);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const delay = orNothing((seconds) => {
  if (seconds >= 1 || seconds === 0) return `${amount(seconds)} s`;
  return seconds >= 1e-3 ? `${amount(seconds * 1e3)} ms` : `${amount(seconds * 1e6)} \u00b5s`;
});

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}

// Traffic.

// Buckets are [upper bound, count]; within one, requests are taken to be spread evenly.
function quantile(buckets, fraction) {
  let rank = fraction * sum(buckets.map(([, count]) => count));
  let lower = 0;
  for (const [upper, count] of buckets) {
    if (count > 0 && rank <= count) return lower + ((upper ?? lower) - lower) * (rank / count);
    rank -= count;
    lower = upper;
  }
  return NaN;
}

function pointBetween(before, after) {
  const rate = (name) => (after.traffic[name] - before.traffic[name]) / (after.time - before.time);
  const buckets = after.traffic.latency.map(([bound, count], i) => [bound, count - before.traffic.latency[i][1]]);
  return {
    time: after.time,
    requests: rate("requests"),
    errors: rate("errors"),
    hitRate: rate("hits") / (rate("hits") + rate("misses")),
    median: quantile(buckets, 0.5),
    tail: quantile(buckets, 0.99),
  };
}

function record(status) {
  const previous = readings.at(-1);
  if (previous?.started_at === status.started_at) points.push(pointBetween(previous, status));
  else readings = [];
  readings = [...readings.slice(-TRAFFIC_SECONDS), status];
  points = points.filter((point) => status.time - point.time <= HISTORY_SECONDS);
}

function serverTraffic(server) {
  const [first, last] = [readings[0], readings.at(-1)];
  const before = first.pools.flatMap((pool) => pool.servers).find((s) => s.address === server.address);
  const change = (name) => Math.max(0, server[name] - (before?.[name] ?? 0));
  return {
    rate: change("requests") / (last.time - first.time),
    errors: change("errors") / (last.time - first.time),
    wait: change("wait_seconds") / Math.max(0, change("requests") - change("errors")),
  };
}

function drawFigures(status) {
  const now = points.at(-1) ?? {};
  const figures = [
    ["Requests a second", amount(now.requests)],
    ["Hit rate", percent(now.hitRate)],
    ["Median latency", delay(now.median)],
    ["99th percentile", delay(now.tail)],
    ["Errors a second", amount(now.errors), now.errors > 0 ? "alarm" : ""],
    ["Clients", amount(status.traffic.clients)],
  ];
  show(byId("figures"), ...figures.map(([name, value, tone = ""]) =>
    html("div", "", html("dt", "", name), html("dd", tone, value))));
}

// `series` maps a field of the points to the class of its line.
function drawPlot(plot, series, format, floor, now) {
  const { width, height } = plot.getBoundingClientRect();
  const [left, top, bottom] = [56, 8, height - 20];
  const values = points.flatMap((point) => Object.keys(series).map((name) => point[name] || 0));
  const highest = Math.max(floor, ...values);
  const decade = 10 ** Math.floor(Math.log10(highest));
  const ceiling = decade * [1, 2, 4, 6, 8, 10].find((step) => step * decade >= highest);
  const span = Math.max(20, Math.ceil(now - (points[0]?.time ?? now)));
  const x = (time) => left + (width - left - 2) * (1 - (now - time) / span);
  const y = (value) => bottom - ((bottom - top) * value) / ceiling;

  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const lines = Object.entries(series).map(([name, tone]) => {
    const known = (point) => Number.isFinite(point?.[name]);
    const steps = points.map((point, i) =>
      known(point) ? `${known(points[i - 1]) ? "L" : "M"}${x(point.time)} ${y(point[name])}h0` : "");
    return svg("path", { class: tone, d: steps.join("") });
  });
  plot.replaceChildren(...grid, ...lines,
    svg("text", { x: left, y: height - 3 }, `${span} s ago`),
    svg("text", { x: width, y: height - 3, "text-anchor": "end" }, "now"));
}

// Pools.

// Clockwise from the top, in fractions of a turn. Two halves, as one arc cannot close on itself.
function arc(radius, from, to) {
  const at = (turn) => [Math.sin, (a) => -Math.cos(a)].map((f) => (radius * f(2 * Math.PI * turn)).toFixed(2));
  return `M${at(from)}` + [(from + to) / 2, to].map((turn) => `A${radius} ${radius} 0 0 1 ${at(turn)}`).join("");
}

function drawRing(ring, pool, owners) {
  const arcs = pool.servers.map(() => "");
  for (let start = 0, end = 1; start < owners.length; end++) {
    if (owners[end] === owners[start]) continue;
    arcs[owners[start]] += arc(130, start / owners.length, end / owners.length);
    start = end;
  }
  let turn = 0;
  const groups = pool.servers.map((server, index) => {
    const total = arc(104, turn, (turn += server.share));
    const paths = [svg("path", { class: "arcs", d: arcs[index] }), svg("path", { class: "total", d: total })];
    return styled(svg("g", {}, svg("title", {}, server.name), ...paths), { stroke: colour(index) });
  });
  ring.replaceChildren(...groups, svg("text", { class: "count", y: 4 }), svg("text", { y: 26 }, "servers up"));
}

function buildPool(pool, owners) {
  const section = byId("pool").content.firstElementChild.cloneNode(true);
  const part = (selector) => section.querySelector(selector);
  const keys = pool.prefixes.length ? `keys that start with ${pool.prefixes.join(" or ")}` : "default pool";
  const about = [keys, pool.hash, counted(pool.points, "point"), counted(pool.replicas, "replica")];
  part("h2").append(`Pool ${pool.name}`);
  part(".about").append(about.join(" \u00b7 "));
  part("figcaption").append(`Outside, the owners at ${counted(owners.length, "position")}; inside, each server's total.`);
  drawRing(part(".ring"), pool, owners);

  const highlight = (chosen) => section.querySelectorAll(".ring g").forEach((group, index) =>
    group.classList.toggle("faded", chosen >= 0 && index !== chosen));
  part(".servers").onmouseover = (event) => highlight(Number(event.target.closest("tr")?.dataset.index));
  part(".servers").onmouseleave = () => highlight(-1);
  return section;
}

function health(server) {
  const tone = { up: "good", withheld: "warn" }[server.health] ?? "alarm";
  const state = badge(tone, server.health.replace("_", " "));
  return server.missed_writes ? [state, " ", badge("warn", counted(server.missed_writes, "missed write"))] : [state];
}

function serverTable(pool) {
  const servers = pool.servers.map((server, index) => ({ ...server, ...serverTraffic(server), index }));
  const total = sum(servers.map((server) => server.rate));
  const widest = Math.max(...servers.flatMap((server) => [server.share, server.rate / total || 0]));
  const painted = (element, server) => styled(element, { background: colour(server.index) });
  const bar = (server, part) => styled(painted(html("div", ""), server), { width: `${(100 * part) / widest || 0}%` });
  const details = (server) => [server.address, server.zone].filter((text) => text && text !== server.name);

  servers.sort((a, b) => (a.health === "up") - (b.health === "up")); // in a long list, trouble comes first
  const element = table([
    ["Server", "name", (s) => [painted(html("span", "swatch"), s), s.name, html("small", "muted", details(s).join(" \u00b7 "))]],
    ["Health", "name", health],
    ["Keys", "number", (s) => percent(s.share)],
    ["Traffic", "number", (s) => percent(s.rate / total)],
    ["Keys over traffic", "bars", (s) => [bar(s, s.share), bar(s, s.rate / total)]],
    ["Req/s", "number", (s) => amount(s.rate)],
    ["Errors/s", "number", (s) => html("span", s.errors > 0 ? "alarm" : "", amount(s.errors))],
    ["Latency", "number", (s) => delay(s.wait)],
  ], servers);
  servers.forEach((server, row) => (element.tBodies[0].rows[row].dataset.index = server.index));
  return element;
}

const PHASES = {
  learning: "learning the next placement",
  switching: "switching to the new owners",
  moving: "moving keys",
  deleting: "deleting at previous owners",
};

function describeHandover({ phase, held_open, seconds_left, seconds_elapsed, keys_moved, sweep, removed, joining }) {
  const untimed = held_open ? "held open by handover_with" : "until the group's next step";
  const facts = [
    PHASES[phase],
    seconds_left === null ? untimed : `${duration(seconds_left)} left`,
    `${counted(keys_moved, "key")} moved`,
    sweep.state === "off" ? "no sweep" :
      `sweep ${sweep.state}: ${sweep.servers_swept} of ${counted(sweep.servers_to_sweep, "server")}`,
  ];
  const progress = Object.assign(html("progress", ""), { value: seconds_elapsed, max: seconds_elapsed + seconds_left });
  const verdict = (server) =>
    server.safe_to_switch_off ? badge("good", "safe to switch off") : badge("warn", "still needed");
  const line = (mark, server) => html("p", "", mark, ` ${server.name} `, html("small", "muted", server.address));
  return [
    html("p", "", html("strong", "", "Hand-over: "), facts.join(" \u00b7 ")),
    seconds_left === null ? "" : progress,
    ...joining.map((server) => line(badge("first", "joining"), server)),
    ...removed.map((server) => line(verdict(server), server)),
  ];
}

function drawPool(section, pool) {
  const part = (selector) => section.querySelector(selector);
  show(part(".count"), `${pool.servers.filter((server) => server.up).length} / ${pool.servers.length}`);
  show(part(".servers"), serverTable(pool));
  show(part(".handover"), ...(pool.handover ? describeHandover(pool.handover) : []));
  part(".handover").hidden = !pool.handover;
}

// The group.

// Each is [tone, label, sentence], the gravest first.
function groupNotices(group) {
  return [
    !group.connected && ["alarm", "no etcd", `Traffic goes on, and changes wait: ${group.etcd_error ?? "no answer yet"}`],
    group.problem && ["alarm", "placement refused", group.problem],
    ...group.waiting_for.map((member) => ["warn", "change waits", `for ${member?.name}: ${member?.cause}`]),
    group.file_differs && ["warn", "file differs", "This proxy routes as the group does, not as its file says."],
    ...group.withheld.map((address) =>
      ["warn", "server withheld", `${address} is not read until every member has made up for the writes it missed.`]),
  ].filter(Boolean);
}

// Members write their own entries, so no field can be counted on.
function standingOf(member) {
  const placement = (of) => JSON.stringify(Object.entries(of?.fingerprints ?? {}).sort());
  const self = roster.members.find((other) => other.name === roster.name);
  const marks = [];
  if (member.step !== roster.step) marks.push(member.step > roster.step ? ["muted", "ahead"] : ["warn", "behind"]);
  else marks.push(!self || placement(member) === placement(self) ? ["good", "agrees"] : ["warn", "routes differently"]);
  if (member.file_differs) marks.push(["warn", "file differs"]);
  if (member.problem) marks.push(["alarm", "placement refused"]);
  return marks;
}

function memberTable(group) {
  const members = roster.members.map((member) => ({ ...member, marks: standingOf(member) }));
  const isWell = (member) => member.marks.every(([tone]) => tone === "good");
  const roles = ({ name }) => [name === group.name && "this proxy", name === group.leader && "leader"].filter(Boolean);
  members.sort((a, b) => isWell(a) - isWell(b));
  return table([
    ["Member", "", (m) => [m.name ?? NOTHING, " ", html("small", "muted name", roles(m).join(" \u00b7 "))]],
    ["Version", "name", (m) => m.version ?? NOTHING],
    ["Agreement", "", (m) => [...m.marks.map((mark) => badge(...mark)), html("small", "muted", m.problem ?? "")]],
  ], members);
}

function drawGroup(group) {
  byId("group").hidden = !group;
  if (!group) return;
  const part = (selector) => byId("group").querySelector(selector);
  const about = [
    group.connected && (group.leader ? counted(group.member_count, "member") : "no leader"),
    PHASES[group.stage] ?? group.stage,
    group.change > 0 && `change ${group.change}`,
    group.proposal_waits && "a proposal waits its turn",
  ];
  show(part("h2"), `Group ${group.group}`);
  show(part(".about"), about.filter(Boolean).join(" \u00b7 "));
  show(part(".notices"), ...groupNotices(group).map(([tone, label, text]) => html("p", "", badge(tone, label), ` ${text}`)));
  show(part(".members"), group.connected && roster.members.length ? memberTable(group) : "");
}

// Not awaited, so that a slow etcd does not hold up the rest of the page.
async function followRoster({ group, time }) {
  const news = JSON.stringify(group);
  if (!group?.connected || roster.loading) return;
  if (news === roster.news && time < roster.due) return;
  roster.loading = true;
  const answer = await load("group").catch(() => ({ members: [] }));
  // Just after news, some members have not answered it yet.
  roster = { ...answer, news, due: time + (news === roster.news ? ROSTER_SECONDS : 1) };
  drawGroup(readings.at(-1).group);
}

// The rest of the page.

function drawHotKeys(keys) {
  const columns = [
    ["Key", "", (hot) => [html("code", "", hot.key), ...(hot.base64 ? [" ", badge("muted", "base64")] : [])]],
    ["Server", "name", (hot) => hot.server ?? NOTHING],
    ["Req/s", "number", (hot) => amount(hot.per_second)],
  ];
  show(byId("hotkeys"), keys.length ? table(columns, keys) : html("p", "muted", "No key stands out."));
}

// After a refusal nothing is asked until another token is typed, so that the log stays quiet.
async function followHotKeys() {
  if (token.refused) return;
  const shown = token;
  try {
    drawHotKeys((await load("hotkeys", shown.text ? { Authorization: `Bearer ${shown.text}` } : {})).keys);
  } catch (error) {
    if (error.cause !== UNAUTHORIZED) throw error;
    shown.refused = true;
    show(byId("hotkeys"));
    show(byId("token").querySelector("p"), shown.text ? "That token is wrong." : "Keys need the admin token.");
  }
  byId("token").hidden = !token.refused;
}

byId("token").addEventListener("submit", (event) => {
  event.preventDefault();
  token = { text: event.target.querySelector("input").value.trim(), refused: false };
  event.target.reset();
});

function drawReload(reload, group) {
  if (!reload) return show(byId("reload"), html("p", "muted", "None since the start."));
  const outcome = reload.ok ? badge("good", group ? "loaded" : "applied") : badge("alarm", "failed");
  const time = new Date(1000 * reload.at).toLocaleString();
  show(byId("reload"), html("p", "", outcome, ` ${time}`), html("pre", "", reload.message ?? ""));
}

function drawState(tone, text) {
  byId("state").className = `badge ${tone}`;
  show(byId("state"), text);
}

function stateOf(status) {
  if (status.draining) return ["warn", "draining"];
  if (!status.pools.every((pool) => pool.ready)) return ["alarm", "a pool has no live server"];
  const [notice] = status.group ? groupNotices(status.group) : [];
  if (notice) return notice.slice(0, 2);
  const degraded = status.pools.some((pool) => pool.servers.some((server) => !server.up));
  return degraded ? ["warn", "degraded"] : ["good", "healthy"];
}

async function load(route, headers = {}) {
  const response = await fetch(route, { headers, signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`${route}: ${response.status}`, { cause: response.status });
  return response.json();
}

async function refresh() {
  const status = { ...(await load("ring")), time: performance.now() / 1000 };
  record(status);
  if (rings.generation !== status.generation || rings.started_at !== status.started_at) {
    const arcs = await load("arcs");
    if (arcs.generation !== status.generation) return; // a reload came between the two
    byId("pools").replaceChildren(...status.pools.map((pool, i) => buildPool(pool, arcs.pools[i])));
    rings = status;
  }
  const uptime = duration(Date.now() / 1000 - status.started_at);
  show(byId("about"), `${status.version} \u00b7 generation ${status.generation} \u00b7 up ${uptime}`);
  drawState(...stateOf(status));
  drawFigures(status);
  drawPlot(byId("rate"), { errors: "alarm", requests: "first" }, amount, 10, status.time);
  drawPlot(byId("latency"), { tail: "second", median: "first" }, delay, 1e-4, status.time);
  status.pools.forEach((pool, i) => drawPool(byId("pools").children[i], pool));
  drawGroup(status.group);
  followRoster(status);
  drawReload(status.last_reload, status.group);
  await followHotKeys();
}

async function poll() {
  try {
    await refresh();
    document.body.className = "";
  } catch (error) {
    console.error(error);
    drawState("alarm", "no answer from the proxy");
    document.body.className = "stale";
  }
  setTimeout(poll, 1000);
}

poll();
