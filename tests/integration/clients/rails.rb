# Rails' cache store, which speaks the binary protocol through Dalli.
require "active_support"
require "active_support/cache"
require "active_support/core_ext/numeric/time"
require "dalli"

def check(what, got, wanted)
  abort "#{what}: got #{got.inspect[0, 300]}" unless got == wanted
end

patience = { socket_timeout: 30 }
cache = ActiveSupport::Cache.lookup_store(:mem_cache_store, ARGV[0], **patience)

cache.write("flushed", 1)
cache.clear
check "clear", cache.exist?("flushed"), false

check "computed", cache.fetch("page") { { title: "Home" } }, { title: "Home" }
check "cached", cache.fetch("page") { "computed again" }, { title: "Home" }
check "delete", [cache.delete("page"), cache.delete("page"), cache.read("page")], [true, nil, nil]

products = (0...300).to_h { |n| ["products/#{n}", { number: n }] }
cache.write_multi(products)
check "multiget", cache.read_multi(*products.keys, "none"), products
check "fetch_multi", cache.fetch_multi("products/7", "new") { :computed }.values,
      [{ number: 7 }, :computed]

cache.write("visits", 40, raw: true)
check "counter", [cache.increment("visits", 5), cache.decrement("visits", 3)], [45, 42]
check "no counter", cache.increment("none"), nil
Array.new(4) { Thread.new { 25.times { cache.increment("visits") } } }.each(&:join)
check "counter in threads", cache.read("visits", raw: true), "142"

winners = Array.new(4) { |n| Thread.new { n if cache.write("lock", n, unless_exist: true) } }
check "lock", winners.filter_map(&:value), [cache.read("lock")]

["two words", "ключ", "k" * 400, [:views, 7]].each do |key|
  cache.write(key, key)
  check "odd key", cache.read(key), key
end

large = Random.new(1).bytes(900_000)
cache.write("large", large)
check "large", cache.read("large"), large

# Dalli itself, as session stores and rate limiters use it, escapes nothing in a key.
dalli = Dalli::Client.new(ARGV[0], **patience)
odd = ["two words", "two%20words", "a\r\nflush_all\r\n", "\0", "\t", " " * 250, "k" * 250]
odd = odd.each_with_index.to_h
odd.each { |key, n| dalli.set(key, n) }
check "raw keys", odd.keys.map { |key| dalli.get(key) }, odd.values
check "raw keys in a multiget", dalli.get_multi(odd.keys), odd

check "new counter", [dalli.incr("rate", 1, 1000, 7), dalli.incr("rate", 1, 1000, 7)], [7, 8]

token = dalli.set("stock", 10)
check "token of a write", dalli.get_cas("stock"), [10, token]
check "cas", [9, 8].map { |left| !!dalli.set_cas("stock", left, token) }, [true, false]
check "cas block", [!!dalli.cas("stock") { |left| left - 1 }, dalli.get("stock")], [true, 8]
check "delete with an old token", [!dalli.delete_cas("stock", token), dalli.get("stock")], [true, 8]

dalli.multi do
  50.times { |n| dalli.set("quiet#{n}", n) }
  dalli.delete("quiet0")
end
check "quiet writes", dalli.get_multi("quiet0", "quiet1", "quiet49").values.sort, [1, 49]

dalli.set("log", "b", 0, raw: true)
dalli.append("log", "c")
dalli.prepend("log", "a")
check "gat", dalli.gat("log", 1000), "abc"
check "touch", [dalli.touch("log", 1), dalli.touch("none", 1)], [true, nil]
sleep 0.05 while dalli.get("log")

check "stats", cache.stats.values.first["curr_items"].to_i >= 300, true
check "farewell", !!cache.write("farewell", "goodbye", raw: true, expires_in: 1000), true
