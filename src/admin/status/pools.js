// Pools.

// Clockwise from the top, in fractions of a turn. Two halves, as one arc cannot close on itself.
function arc(radius, from, to) {
  const at = (turn) => [Math.sin, (a) => -Math.cos(a)].map((f) => (radius * f(2 * Math.PI * turn)).toFixed(2));
  return `M${at(from)}` + [(from + to) / 2, to].map((turn) => `A${radius} ${radius} 0 0 1 ${at(turn)}`).join("");
}

function drawRing(ring, pool, owners, colours) {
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
    return svg("g", { stroke: colours.get(server.name), "data-key": server.name }, svg("title", {}, server.name), ...paths);
  });
  ring.replaceChildren(...groups, svg("text", { class: "count", y: 4 }), svg("text", { y: 26 }, "servers up"));
}

function newSection() {
  const element = byId("pool").content.firstElementChild.cloneNode(true);
  const highlight = (name) => element.querySelectorAll(".ring g").forEach((group) =>
    group.classList.toggle("faded", name !== undefined && group.dataset.key !== name));
  element.querySelector(".servers").onmouseover = (event) => highlight(event.target.closest("tr")?.dataset.key);
  element.querySelector(".servers").onmouseleave = () => highlight();
  return { element, colours: new Map() };
}

// Draws what changes only with the generation. A name keeps its colour while the page is open.
function buildPool(pool, owners) {
  if (!sections.has(pool.name)) sections.set(pool.name, newSection());
  const { element, colours } = sections.get(pool.name);
  const part = (selector) => element.querySelector(selector);
  for (const { name } of pool.servers) if (!colours.has(name)) colours.set(name, colour(colours.size));
  show(part("h2"), `Pool ${pool.name}`);
  show(part(".about"), joined([
    pool.mirror_of && `mirror of ${pool.mirror_of}`,
    pool.prefixes.length && `keys that start with ${pool.prefixes.join(" or ")}`,
    pool.hash,
    counted(pool.points, "point"),
    counted(pool.replicas, "replica"),
  ]));
  show(part("figcaption"), `Outside, the owners at ${counted(owners.length, "position")}; inside, each server's total.`);
  drawRing(part(".ring"), pool, owners, colours);
  return element;
}

const isTroubled = (server) => (server.health !== "up" || server.degraded !== null) && !server.safe_to_switch_off;

function health(server) {
  const tone = { up: "good", withheld: "warn" }[server.health] ?? (isTroubled(server) ? "alarm" : "muted");
  const isDown = server.health === "down";
  return [
    server.degraded ? badge("warn", server.degraded) : badge(tone, server.health),
    server.presence !== "in" && badge("warn", server.presence),
    server.health === "up" && server.refilling !== null && badge("warn", `refilling ${Math.round(100 * server.refilling)}%`),
    server.safe_to_switch_off === false && badge("warn", "still needed"),
    server.safe_to_switch_off && badge("good", "safe to switch off"),
    server.missed_writes > 0 && badge("warn", counted(server.missed_writes, "missed write")),
    server.symptom && html("small", "cause", server.symptom),
    server.cause && html("small", "cause", joined([server.cause, isDown && `for ${age(server.since)}`])),
  ].filter(Boolean);
}

function serverTable(pool, colours) {
  const servers = pool.servers.map((server) => ({ ...server, ...serverTraffic(server) }));
  const total = sum(servers.map((server) => server.rate));
  const widest = Math.max(...servers.flatMap((server) => [server.share, server.rate / total || 0]));
  const painted = (element, server) => styled(element, { background: colours.get(server.name) });
  const bar = (server, part) => styled(painted(html("div", ""), server), { width: `${(100 * part) / widest || 0}%` });
  const identity = (server) => [
    painted(html("span", "swatch"), server),
    html("span", "label", server.name),
    html("small", "muted address", joined([server.address !== server.name && server.address, server.zone])),
    html("small", "warn shared", server.shared_with.length ? `shared: its traffic includes that of pool ${server.shared_with.join(", ")}` : ""),
  ];

  servers.sort((a, b) => isTroubled(b) - isTroubled(a)); // in a long list, trouble comes first
  return table([
    ["Server", "name", identity],
    ["Health", "health", health],
    ["Keys", "number", (s) => percent(s.share)],
    ["Traffic", "number", (s) => percent(s.rate / total)],
    ["Keys over traffic", "bars", (s) => [bar(s, s.share), bar(s, s.rate / total)]],
    ["Req/s", "number", (s) => amount(s.rate)],
    ["Failed/s", "number", (s) => html("span", s.failures > 0 ? "alarm" : "", amount(s.failures))],
    ["Bytes/s", "number", (s) => bytes(s.byteRate)],
    ["Latency", "number", (s) => delay(s.wait)],
  ], servers, (s) => s.name, (s) => (isTroubled(s) ? "troubled" : ""));
}

const PHASES = {
  proposed: "waiting until all proxies agree",
  cleaning: "cleaning servers of old items",
  learning: "learning the next placement",
  switching: "switching to the new owners",
  moving: "moving keys",
  deleting: "deleting at previous owners",
};

const serverLine = (marks, server) =>
  keyed(html("p", "", html("span", "", ...marks.flatMap((mark) => [mark, " "])), `${server.name} `, muted(server.address)), server.address);

const troubleOf = (server) => (isTroubled(server) ? [badge("alarm", server.degraded ?? server.health)] : []);

function describeChange({ change, file_differs, proposed }) {
  const waitLine = ({ proxy, server, reason }) =>
    html("p", "", badge("warn", "waits for"), proxy ? " proxy " : " server ", html("strong", "", proxy ?? server), `, which ${reason}`);
  return [
    html("p", "", html("strong", "", "Change: "),
      joined([PHASES[change.step], change.leader && `led by ${change.leader}`, file_differs && "this proxy's file is not in force"])),
    ...change.waiting_for.map(waitLine),
    ...proposed.map((server) => serverLine([badge("first", "proposed"), ...troubleOf(server)], server)),
  ];
}

function describeOutcome({ keys_moved, sweep, warnings, progress }, title, facts) {
  const swept = `${sweep.servers_swept} of ${counted(sweep.servers_to_sweep, "server")}`;
  return [
    html("p", "", html("strong", "", title), joined([
      ...facts,
      `${counted(keys_moved, "key")} moved`,
      sweep.state === "off" ? progress !== null && "no sweep" : `sweep ${sweep.state}: ${swept}`,
    ])),
    ...warnings.map((warning) => keyed(html("p", "", badge("warn", "warning"), ` ${warning}`), warning)),
  ];
}

function describeHandover(handover) {
  const { phase, seconds_left, progress, removed, joining } = handover;
  const timing = joined([PHASES[phase], seconds_left > 0 && `${duration(seconds_left)} left`]);
  return [
    ...describeOutcome(handover, "Hand-over: ", [timing]),
    progress === null ? "" : Object.assign(html("progress", ""), { value: progress }),
    ...joining.map((server) => serverLine([badge("first", "joining"), ...troubleOf(server)], server)),
    ...removed.map((server) => serverLine([badge("warn", "still needed"), ...troubleOf(server)], server)),
  ];
}

const describeLastHandover = (last) => [
  ...describeOutcome(last, "Last hand-over: ", [`ended ${age(last.ended_at)} ago`]),
  ...last.removed.map((server) => serverLine([badge("good", "safe to switch off")], server)),
];

function describeMirror({ pool, share, sent, dropped, errors, recent }) {
  const { compared, hits, wait_seconds } = recent;
  const side = (name) => `hit rate ${percent(hits[name] / compared)}, latency ${delay(wait_seconds[name] / compared)}`;
  return [
    html("p", "", html("strong", "", `Mirror to pool ${pool}: `),
      joined([`${percent(share)} of keys`, `${amount(sent)} sent`, `${amount(dropped)} dropped`, `${amount(errors)} failed`])),
    html("p", "", `Over ${counted(compared, "read")} in the last minute. Here: ${side("source")}. Mirror: ${side("mirror")}.`),
  ];
}

function drawPool(pool) {
  const { element, colours } = sections.get(pool.name);
  const part = (selector) => element.querySelector(selector);
  const drawBox = (selector, lines) => {
    show(part(selector), ...(lines || []));
    part(selector).hidden = !lines;
  };
  const last = pool.last_handover;
  show(part(".count"), `${pool.servers.filter((server) => server.up).length} / ${pool.servers.length}`);
  show(part(".servers"), serverTable(pool, colours));
  // The hand-over says the same, once the change has begun and nothing holds it up.
  const isPlain = pool.change?.step === pool.handover?.phase && !pool.change?.waiting_for.length;
  drawBox(".change", pool.change && !isPlain && describeChange(pool));
  drawBox(".handover", pool.handover ? describeHandover(pool.handover) : last && describeLastHandover(last));
  drawBox(".mirror", pool.mirror && describeMirror(pool.mirror));
}
