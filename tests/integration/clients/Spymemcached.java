import java.util.*;
import java.util.concurrent.*;
import net.spy.memcached.*;
import net.spy.memcached.internal.OperationFuture;

/** spymemcached. The arguments are the address, and TEXT or BINARY. */
public class Spymemcached {
    static void check(String what, Object got, Object wanted) {
        if (!Objects.deepEquals(got, wanted))
            throw new AssertionError(what + ": got " + got);
    }

    public static void main(String[] arguments) throws Exception {
        var protocol = ConnectionFactoryBuilder.Protocol.valueOf(arguments[1]);
        var factory = new ConnectionFactoryBuilder().setProtocol(protocol).setOpTimeout(30_000);
        var cache = new MemcachedClient(factory.build(), AddrUtil.getAddresses(arguments[0]));
        try {
            useItems(cache);
            useTokens(cache);
            useCounters(cache);
            if (protocol == ConnectionFactoryBuilder.Protocol.BINARY)
                useWhatOnlyBinaryHas(cache);
            check("touch", cache.touch("product0", 1).get(), true);
            while (cache.get("product0") != null)
                Thread.sleep(50);
            check("farewell", cache.set("farewell", 1000, "goodbye").get(), true);
        } finally {
            cache.shutdown();
        }
    }

    static void useItems(MemcachedClient cache) throws Exception {
        cache.set("flushed", 0, 1);
        check("flush", cache.flush().get(), true);
        check("flushed", cache.get("flushed"), null);

        // The client merges what is queued, in binary into quiet requests.
        var products = new HashMap<String, Object>();
        var writes = new ArrayList<OperationFuture<Boolean>>();
        for (int n = 0; n < 300; n++) {
            products.put("product" + n, new ArrayList<>(List.of(n)));
            writes.add(cache.set("product" + n, 0, products.get("product" + n)));
        }
        for (var write : writes)
            check("set", write.get(), true);
        var reads = new HashMap<String, Future<Object>>();
        for (var key : products.keySet())
            reads.put(key, cache.asyncGet(key));
        for (var key : products.keySet())
            check("get", reads.get(key).get(), products.get(key));
        var keys = new ArrayList<>(products.keySet());
        keys.add("none");
        check("multiget", cache.getBulk(keys), products);

        for (var key : List.of("\u043a\u043b\u044e\u0447", "a/b:c%20", "k".repeat(250))) {
            cache.set(key, 0, key);
            check("odd key", cache.get(key), key);
        }

        var large = new byte[900_000];
        new Random(1).nextBytes(large);
        cache.set("large", 0, large);
        check("large", cache.get("large"), large);

        check("replace", cache.replace("log", 0, "b").get(), false);
        cache.set("log", 0, "b");
        cache.append("log", "c");
        cache.prepend("log", "a");
        check("append", cache.get("log"), "abc");
        check("delete", cache.delete("log").get(), true);
        check("delete again", cache.delete("log").get(), false);

        var stats = cache.getStats().values().iterator().next();
        check("stats", Integer.parseInt(stats.get("curr_items")) >= 300, true);
    }

    static void useTokens(MemcachedClient cache) throws Exception {
        var attempts = new ArrayList<OperationFuture<Boolean>>();
        for (int n = 0; n < 10; n++)
            attempts.add(cache.add("lock", 1000, n));
        for (int n = 0; n < 10; n++)
            check("lock", attempts.get(n).get(), n == 0);

        long token = cache.gets("lock").getCas();
        check("cas", cache.cas("lock", token, 1), CASResponse.OK);
        check("old token", cache.cas("lock", token, 2), CASResponse.EXISTS);
        check("no item", cache.cas("none", token, 2), CASResponse.NOT_FOUND);

        var mutator = new CASMutator<>(cache, cache.getTranscoder());
        Callable<Object> addOne = () -> mutator.cas("total", 1, 0, total -> (Integer) total + 1);
        var threads = Executors.newFixedThreadPool(4);
        threads.invokeAll(Collections.nCopies(100, addOne));
        threads.shutdown();
        check("cas in threads", cache.get("total"), 100);
    }

    static void useCounters(MemcachedClient cache) {
        check("no counter", cache.incr("visits", 1), -1L);
        check("new counter", cache.incr("visits", 1, 40), 40L);
        check("incr", cache.incr("visits", 5), 45L);
        check("decr", cache.decr("visits", 100), 0L);
    }

    static void useWhatOnlyBinaryHas(MemcachedClient cache) throws Exception {
        cache.set("two words", 0, "b");
        var item = cache.getAndTouch("two words", 1000);
        check("gat", item.getValue(), "b");
        check("append by token", cache.append(item.getCas(), "two words", "c").get(), true);
        check("delete by an old token", cache.delete("two words", item.getCas()).get(), false);
        check("multiget", cache.getBulk("two words", "two"), Map.of("two words", "bc"));
    }
}
