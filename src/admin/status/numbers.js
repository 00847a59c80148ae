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

const bytes = orNothing((count) => {
  const units = [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"]];
  const [size, unit] = units.find(([least]) => count >= least) ?? [1, "B"];
  return `${Number((count / size).toPrecision(3))} ${unit}`;
});

// By the proxy's clock, since the browser's may be wrong.
const age = (time) => duration(readings.at(-1).now - time);
const joined = (parts) => parts.filter(Boolean).join(" \u00b7 ");

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}
