// memjs, which speaks the binary protocol, with every request in flight on one connection.
const { deepStrictEqual: check, rejects } = require("node:assert");
const { randomBytes } = require("node:crypto");
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const memjs = require("memjs");

const cache = memjs.Client.create(process.argv[2], { timeout: 30 });
const read = async (key) => (await cache.get(key)).value?.toString();
const each = (items, action) => Promise.all(items.map(action));

async function main() {
  await cache.set("flushed", "1", {});
  await cache.flush();
  check(await read("flushed"), undefined);

  const keys = Array.from({ length: 300 }, (_, n) => `product${n}`);
  keys.push("two words", "a\r\nflush_all\r\n", "ключ", "k".repeat(250), " ".repeat(250));
  check(await each(keys, (key) => cache.set(key, key, {})), keys.map(() => true));
  check(await each([...keys, "none"], read), [...keys, undefined]);

  const large = randomBytes(900_000);
  await cache.set("large", large, {});
  check((await cache.get("large")).value.equals(large), true);
  await rejects(cache.set("large", randomBytes(2_000_000), {}), /too large/i);
  check(await read("large"), undefined);

  check(await each(["a", "b", "c"], (owner) => cache.add("lock", owner, {})), [true, false, false]);
  check([await cache.delete("lock"), await cache.delete("lock")], [true, false]);
  check(await cache.replace("lock", "d", {}), false);

  const counts = await each([1, 1, 5], (step) => cache.increment("visits", step, { initial: 40 }));
  check(counts.map((count) => count.value), [40, 41, 46]);
  check((await cache.decrement("visits", 4, {})).value, 42);

  await cache.set("log", "b", {});
  await cache.append("log", "c");
  check(await read("log"), "bc"); // its `prepend` appends too
  check([await cache.touch("log", 1), await cache.touch("none", 1)], [true, false]);
  while (await read("log")) await sleep(50);

  const stats = await promisify((done) => cache.stats((error, _, found) => done(error, found)))();
  check(stats.curr_items >= 300, true);
  check(await cache.set("farewell", "goodbye", { expires: 1000 }), true);
  cache.quit();
}

main();
