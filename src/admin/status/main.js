// The top and the bottom of the page.

function drawReload(reload, isPending) {
  if (!reload) return show(byId("reload"), html("p", "muted", "None since the start."));
  const done = isPending ? "loaded" : "applied";
  const outcome = !reload.ok ? badge("alarm", "failed") :
    reload.warnings.length ? badge("warn", `${done} with ${counted(reload.warnings.length, "warning")}`) : badge("good", done);
  const time = new Date(1000 * reload.at).toLocaleString();
  show(byId("reload"), html("p", "", outcome, ` ${time}`), html("pre", "", reload.message ?? ""),
    html("pre", "warn", reload.warnings.join("\n")));
}

const TONES = { critical: "alarm", warning: "warn", info: "first" };
const toneOf = ({ kind, severity }) => (kind === "server_down" ? "alarm" : TONES[severity]);

function drawFindings(id, findings) {
  const line = (finding) =>
    html("li", `finding ${toneOf(finding)}`, html("span", "", finding.text), muted(finding.since ? `(${age(finding.since)})` : ""));
  show(byId(id), ...findings.map((finding) => keyed(line(finding), finding.text)));
}

function stateOf({ problems }) {
  if (!problems.length) return ["good", "healthy"];
  const outages = problems.filter((problem) => problem.kind === "server_down");
  const down = new Set(outages.flatMap((problem) => problem.addresses)).size; // pools may share a server
  const others = problems.length - outages.length;
  const tone = problems.some((problem) => toneOf(problem) === "alarm") ? "alarm" : "warn";
  return [tone, joined([down && `${counted(down, "server")} down`, others && counted(others, down ? "other problem" : "problem")])];
}

const isStale = () => failure !== null || clock() - (readings.at(-1)?.time ?? 0) > SILENCE_SECONDS;

// On a timer of its own too, since a frozen proxy keeps a poll waiting.
function drawState() {
  const status = readings.at(-1);
  if (!status && !isStale()) return;
  const [tone, text] = isStale() ? ["alarm", "no answer from the proxy"] : stateOf(status);
  byId("state").className = `badge ${tone}`;
  show(byId("state"), text);
  document.body.className = isStale() ? "stale" : "";
  byId("silence").hidden = !status || !isStale();
  if (!status) return;
  show(byId("silence"), `The figures below are ${duration(clock() - status.time)} old.`);
  drawPlots();
  markScrollBoxes();
}

async function load(route, headers = {}) {
  const response = await fetch(route, { headers, signal: AbortSignal.timeout(5000) });
  const refusal = response.status === UNAUTHORIZED ? await response.json() : null;
  if (!response.ok) throw new Error(`${route}: ${response.status}`, { cause: refusal });
  return response.json();
}

async function refresh() {
  const status = { ...(await load("ring")), time: clock() };
  if (readings.length && status.version !== readings.at(-1).version) return location.reload();
  if (revision !== status.revision) {
    const arcs = await load("arcs");
    if (arcs.revision !== status.revision) return; // a reload came between the two
    arrange(byId("pools"), status.pools.map((pool, i) => buildPool(pool, arcs.pools[i])));
    revision = status.revision;
  }
  record(status);
  show(byId("about"), joined([status.version, `generation ${status.generation}`, `up ${age(status.started_at)}`]));
  drawFindings("problems", status.problems);
  drawFindings("notices", status.notices);
  drawFigures(status);
  status.pools.forEach(drawPool);
  drawRules(status);
  drawGroup(status.group);
  followMembers(status);
  drawReload(status.last_reload, status.group || status.pools.some((pool) => pool.change?.in_force === false));
}

async function repeat(task) {
  await task();
  setTimeout(repeat, 1000, task);
}

async function poll() {
  try {
    await refresh();
    failure = null;
  } catch (error) {
    console.error(error);
    failure = error;
  }
  drawState();
}

addEventListener("resize", drawState);
addEventListener("scroll", markScrollBoxes, { capture: true });
repeat(poll);
// Apart from the rest, since a busy worker can keep the list of clients waiting.
repeat(() => readings.length && !isStale() && followGuarded());
repeat(() => isStale() && drawState());
