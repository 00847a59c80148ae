// Rules.

// `waiting` is the mean number of connections that it holds back.
function ruleRates(rules) {
  const [first, last] = [readings[0], readings.at(-1)];
  const before = new Map(first.rules.map((rule) => [rule.name, rule]));
  return rules.map((rule) => {
    const rate = (name) => Math.max(0, rule[name] - (before.get(rule.name)?.[name] ?? 0)) / (last.time - first.time);
    return { ...rule, rate: rate("requests"), refusals: rate("refused"), waiting: rate("held_seconds") };
  });
}

function drawRules({ rules }) {
  byId("rules").hidden = !rules.length;
  if (!rules.length) return;
  const busiest = ruleRates(rules).sort((a, b) => b.waiting - a.waiting || b.refusals - a.refusals || b.rate - a.rate);
  const limits = (rule) => joined([rule.requests_per_second && `${amount(rule.requests_per_second)} requests/s`,
    rule.bytes_per_second && `${bytes(rule.bytes_per_second)}/s`]) || NOTHING;
  const marked = (value) => (value > 0 ? badge("warn", amount(value)) : amount(value));
  show(byId("rules").querySelector(".muted"), rules.length > ROWS_SHOWN ? `the busiest ${ROWS_SHOWN} of ${counted(rules.length, "rule")}` : "");
  show(byId("rules").querySelector(".scroll"), table([
    ["Rule", "name", (rule) => rule.name],
    ["Access", "", (rule) => rule.access],
    ["Limit for each address", "", limits],
    ["Requests/s", "number", (rule) => amount(rule.rate)],
    ["Refused/s", "number", (rule) => marked(rule.refusals)],
    ["Connections held", "number", (rule) => marked(rule.waiting)],
  ], busiest.slice(0, ROWS_SHOWN), (rule) => rule.name));
}
