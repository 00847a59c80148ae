// gomemcache, which speaks the text protocol, and reads with `gets`.
package main

import (
	"fmt"
	"log"
	"math/rand"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

var cache = memcache.New(os.Args[1])

func check(what string, got, wanted any) {
	if !reflect.DeepEqual(got, wanted) {
		log.Fatalf("%s: got %.300v", what, got)
	}
}

func must[T any](value T, err error) T {
	check("error", err, nil)
	return value
}

func item(key, value string) *memcache.Item {
	return &memcache.Item{Key: key, Value: []byte(value)}
}

func isAbsent(key string) bool {
	_, err := cache.Get(key)
	return err == memcache.ErrCacheMiss
}

func inParallel(count int, work func()) {
	var group sync.WaitGroup
	group.Add(count)
	for n := 0; n < count; n++ {
		go func() {
			defer group.Done()
			work()
		}()
	}
	group.Wait()
}

func useItems() {
	check("set", cache.Set(item("flushed", "1")), nil)
	check("flush", cache.FlushAll(), nil)
	check("flushed", isAbsent("flushed"), true)

	keys := []string{"a/b:c%20", strings.Repeat("k", 250)}
	for n := 0; n < 300; n++ {
		keys = append(keys, fmt.Sprint("product", n))
	}
	for n, key := range keys {
		check("set", cache.Set(&memcache.Item{Key: key, Value: []byte(key), Flags: ^uint32(n)}), nil)
	}
	found := must(cache.GetMulti(append(keys, "none")))
	check("multiget", len(found), len(keys))
	for n, key := range keys {
		check("value and flags", []any{string(found[key].Value), found[key].Flags}, []any{key, ^uint32(n)})
	}

	large := make([]byte, 900_000)
	rand.New(rand.NewSource(1)).Read(large)
	check("set large", cache.Set(item("large", string(large))), nil)
	check("large", must(cache.Get("large")).Value, large)
	refusal := cache.Set(item("large", strings.Repeat("x", 2_000_000)))
	check("too large", strings.Contains(fmt.Sprint(refusal), "too large"), true)
	check("no old value", isAbsent("large"), true)

	check("replace", cache.Replace(item("none", "1")), memcache.ErrNotStored)
	check("delete", cache.Delete("product1"), nil)
	check("delete again", cache.Delete("product1"), memcache.ErrCacheMiss)
}

func useLocksAndCounters() {
	check("set", cache.Set(item("winners", "0")), nil)
	inParallel(8, func() {
		if cache.Add(item("lock", "held")) == nil {
			must(cache.Increment("winners", 1))
		}
	})
	check("lock", must(cache.Increment("winners", 41)), uint64(42))
	check("decrement", must(cache.Decrement("winners", 100)), uint64(0))

	check("set", cache.Set(item("total", "0")), nil)
	inParallel(4, func() {
		for added := 0; added < 25; {
			total := must(cache.Get("total"))
			total.Value = []byte(strconv.Itoa(must(strconv.Atoi(string(total.Value))) + 1))
			if err := cache.CompareAndSwap(total); err != memcache.ErrCASConflict {
				check("cas", err, nil)
				added++
			}
		}
	})
	check("cas in parallel", string(must(cache.Get("total")).Value), "100")
}

func main() {
	cache.Timeout = 30 * time.Second
	useItems()
	useLocksAndCounters()
	check("touch", cache.Touch("product0", 1), nil)
	for !isAbsent("product0") {
		time.Sleep(50 * time.Millisecond)
	}
	farewell := memcache.Item{Key: "farewell", Value: []byte("goodbye"), Expiration: 1000}
	check("farewell", cache.Set(&farewell), nil)
}
