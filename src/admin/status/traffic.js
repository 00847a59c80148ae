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
    rate: (change("requests") + change("refused")) / (last.time - first.time),
    failures: (change("errors") + change("refused") + change("error_replies")) / (last.time - first.time),
    byteRate: (change("bytes_in") + change("bytes_out")) / (last.time - first.time),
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
function drawPlot(plot, series, format, floor) {
  const now = readings.at(-1).time;
  const ago = (time) => `${duration(clock() - time)} ago`;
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
    svg("text", { x: left, y: height - 3 }, isStale() ? ago(now - span) : `${span} s ago`),
    svg("text", { x: width, y: height - 3, "text-anchor": "end" }, isStale() ? ago(now) : "now"));
}

function drawPlots() {
  drawPlot(byId("rate"), { requests: "first", errors: "alarm" }, amount, 10);
  drawPlot(byId("latency"), { tail: "second", median: "first" }, delay, 1e-4);
}
