<?php
// Symfony Cache, which speaks the binary protocol through php-memcached.
require "Symfony/Component/Cache/autoload.php";

use Symfony\Component\Cache\Adapter\MemcachedAdapter;
use Symfony\Component\Cache\Adapter\TagAwareAdapter;

function check(string $what, $got, $wanted): void
{
    if ($got !== $wanted)
        throw new Exception("$what: got " . substr(var_export($got, true), 0, 300));
}

function save($cache, string $key, $value): bool
{
    return $cache->save($cache->getItem($key)->set($value));
}

$client = MemcachedAdapter::createConnection("memcached://$argv[1]");
check("binary", (bool) $client->getOption(Memcached::OPT_BINARY_PROTOCOL), true);
$cache = new MemcachedAdapter($client, "shop");

save($cache, "flushed", 1);
check("flush", [$client->flush(), $cache->hasItem("flushed")], [true, false]);
$cache->reset();

check("computed", $cache->get("page", fn() => ["title" => "Home"]), ["title" => "Home"]);
check("cached", $cache->get("page", fn() => "computed again"), ["title" => "Home"]);
check("delete", [$cache->delete("page"), $cache->hasItem("page")], [true, false]);

$products = [];
for ($n = 0; $n < 300; $n++) {
    $products["product$n"] = ["number" => $n];
    $cache->saveDeferred($cache->getItem("product$n")->set($products["product$n"]));
}
check("commit", $cache->commit(), true);
$found = [];
foreach ($cache->getItems([...array_keys($products), "none"]) as $key => $item)
    if ($item->isHit())
        $found[$key] = $item->get();
check("multiget", $found == $products, true);
check("delete many", $cache->deleteItems(["product0", "product1", "none"]), true);
check("deleted", [$cache->hasItem("product1"), $cache->hasItem("product2")], [false, true]);

foreach (["two words", "line\r\nend", "ключ", "\x01\xff", str_repeat("k", 400)] as $n => $key)
    check("odd key $n", [save($cache, $key, $n), $cache->getItem($key)->get()], [true, $n]);

$large = random_bytes(900_000);
check("large", [save($cache, "large", $large), $cache->getItem("large")->get()], [true, $large]);
check("too large", @save($cache, "large", random_bytes(2_000_000)), false);
check("no old value", $cache->hasItem("large"), false);

$tagged = new TagAwareAdapter(new MemcachedAdapter($client, "blog"), null, 0);
foreach (["first" => "news", "second" => "sport"] as $key => $tag)
    $tagged->save($tagged->getItem($key)->set($key)->tag($tag));
$tagged->invalidateTags(["news"]);
check("tags", [$tagged->hasItem("first"), $tagged->hasItem("second")], [false, true]);

check("clear a namespace", [$cache->clear(), $cache->hasItem("product2")], [true, false]);
check("the other stays", $tagged->hasItem("second"), true);

// What applications do with the connection itself.
check("new counter", $client->increment("counter", 1, 40), 40);
check("counter", [$client->increment("counter", 5), $client->decrement("counter", 3)], [45, 42]);
check("lock", [$client->add("lock", 1, 1000), $client->add("lock", 2, 1000)], [true, false]);
$token = $client->get("lock", null, Memcached::GET_EXTENDED)["cas"];
check("cas", [$client->cas($token, "lock", 3), $client->cas($token, "lock", 4)], [true, false]);

check("brief", $cache->save($cache->getItem("brief")->set(1)->expiresAfter(2)), true);
while ($cache->hasItem("brief"))
    usleep(50_000);

check("farewell", $client->set("farewell", "goodbye", 1000), true);
