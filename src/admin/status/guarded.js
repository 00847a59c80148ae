// Clients and keys, which may need the admin token.

const keyOf = (item) => `${item.pool} ${item.base64} ${item.key}`;
const keyCell = (item) => [html("code", "", item.key ?? NOTHING), ...(item.base64 ? [" ", badge("muted", "base64")] : [])];
const serverColumn = ["Server", "server", (item) => item.server ?? NOTHING];
const roughly = (text) => `\u2248 ${text}`;

function drawList(id, whenEmpty, columns, items, key) {
  show(byId(id), items.length ? table(columns, items, key) : html("p", "muted", whenEmpty));
}

function drawKeys({ keys, heaviest }) {
  drawList("hotkeys", "No key stands out.", [
    ["Key", "name", keyCell],
    serverColumn,
    ["Req/s", "number", (hot) => roughly(amount(hot.per_second))],
  ], keys, keyOf);
  drawList("heavy", "No key stands out.", [
    ["Key", "name", (heavy) => [...keyCell(heavy), muted(heavy.client ?? "")]],
    serverColumn,
    ["Value", "number", (heavy) => bytes(heavy.size)],
    ["Bytes/s", "number", (heavy) => roughly(bytes(heavy.bytes_per_second))],
  ], heaviest, keyOf);
}

function drawClients({ clients, hosts }) {
  const about = (c) => joined(c.connections === undefined
    ? [c.user, c.pool && `pool ${c.pool}`, `connected for ${duration(c.age_seconds)}`]
    : ["all its connections", `${amount(c.connections)} open`, `${amount(c.closed_per_second)} closed a second`]);
  const busiest = [...hosts, ...clients].sort((a, b) => b.bytes_per_second - a.bytes_per_second);
  drawList("clients", "None is connected.", [
    ["Client", "name", (c) => [html("span", "address", c.address), muted(about(c))]],
    ["Req/s", "number", (c) => amount(c.requests_per_second)],
    ["Bytes/s", "number", (c) => bytes(c.bytes_per_second)],
    ["In", "number", (c) => bytes(c.bytes_in)],
    ["Out", "number", (c) => bytes(c.bytes_out)],
    ["Buffered", "number", (c) => bytes(c.buffered_bytes)],
  ], busiest.slice(0, ROWS_SHOWN), (c) => c.address);
}

function drawSlow({ threshold_seconds, requests }) {
  drawList("slow", `None has taken over ${delay(threshold_seconds)}.`, [
    ["Request", "name", (r) => [`${r.command} `, ...keyCell(r), muted(r.client ?? "")]],
    serverColumn,
    ["Outcome", "word", (r) => r.outcome],
    ["Took", "number", (r) => delay(r.seconds)],
    ["Ago", "number", (r) => age(r.at)],
  ], requests.slice(0, ROWS_SHOWN), (r) => `${r.at} ${r.client} ${keyOf(r)}`);
}

// Each is [route, how to draw it, the lists that it fills].
const GUARDED = [
  ["hotkeys", drawKeys, ["hotkeys", "heavy"]],
  ["slow", drawSlow, ["slow"]],
  [`clients?limit=${ROWS_SHOWN}&sort=rate`, drawClients, ["clients"]],
];

// The proxy words how to make a token, with what is to be typed in backticks.
function explain({ error, token_is_set }, typed) {
  if (token_is_set) return [typed ? "That token is wrong." : "Keys and clients need the admin token."];
  return `Keys and clients are hidden: ${error}.`.split("`").map((part, i) => (i % 2 ? html("code", "", part) : part));
}

// A wrong token is not sent again, so that the log stays quiet.
async function followGuarded() {
  const shown = token;
  if (shown.text && shown.refusal?.token_is_set) return;
  for (const [route, draw, lists] of GUARDED) {
    try {
      draw(await load(route, shown.text ? { Authorization: `Bearer ${shown.text}` } : {}));
      shown.refusal = null;
    } catch (error) {
      shown.refusal = error.cause;
      for (const id of lists) show(byId(id), html("p", "muted", `No answer: ${error.message}`));
    }
    if (shown.refusal) break;
  }
  const { refusal } = token;
  if (refusal) show(byId("token").querySelector("p"), ...explain(refusal, token.text));
  byId("token").querySelector("form").hidden = !refusal?.token_is_set;
  byId("token").hidden = !refusal;
  byId("guarded").hidden = Boolean(refusal);
  markScrollBoxes();
}

byId("token").addEventListener("submit", (event) => {
  event.preventDefault();
  token = { text: event.target.querySelector("input").value.trim(), refusal: null };
  event.target.reset();
});
