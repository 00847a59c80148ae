// The npm package `memcached`, which speaks the text protocol over a pool of connections.
const { deepStrictEqual: check, rejects } = require("node:assert");
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const Memcached = require("memcached");

const client = new Memcached(process.argv[2], { timeout: 30_000 });
const cache = new Proxy(client, { get: (_, method) => promisify(client[method]).bind(client) });

async function main() {
  await cache.set("flushed", 1, 0);
  await cache.flush();
  check(await cache.get("flushed"), undefined);

  const products = { "a/b:c%20": "line\r\nend", ["k".repeat(250)]: 1.5 };
  for (let n = 0; n < 300; n++) products[`product${n}`] = { number: n };
  await Promise.all(Object.entries(products).map(([key, value]) => cache.set(key, value, 0)));
  check(await cache.getMulti([...Object.keys(products), "none"]), products);

  const large = "0123456789".repeat(90_000);
  await cache.set("large", large, 0);
  check((await cache.get("large")) === large, true);

  const attempts = await Promise.allSettled([0, 1, 2, 3].map((n) => cache.add("lock", n, 1000)));
  const winners = [0, 1, 2, 3].filter((n) => attempts[n].value);
  check(winners, [await cache.get("lock")]);
  check([await cache.del("lock"), await cache.del("lock")], [true, false]);
  await rejects(cache.replace("lock", 1, 0), /not stored/);

  await cache.set("stock", 10, 0);
  const { cas } = await cache.gets("stock");
  check([await cache.cas("stock", 9, cas, 0), await cache.cas("stock", 8, cas, 0)], [true, false]);
  check([await cache.incr("stock", 36), await cache.decr("stock", 3)], [45, 42]);
  check(await cache.incr("none", 1), false);

  await cache.set("log", "b", 0);
  await cache.append("log", "c");
  await cache.prepend("log", "a");
  check(await cache.get("log"), "abc");
  check(await cache.touch("log", 1), true);
  while (await cache.get("log")) await sleep(50);

  check((await cache.stats())[0].curr_items >= 300, true);
  check((await cache.version())[0].major, "1");
  check(await cache.set("farewell", "goodbye", 1000), true);
  client.end();
}

main();
