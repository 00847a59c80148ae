#include "proxy/statistics.h"

#include <assert.h>
#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "stats/counters.h"

/* What only the servers know. The reply gives their sums. */
static const char *const fleet_names[] = {
    "get_expired",        "get_flushed",       "delete_misses",
    "delete_hits",        "incr_misses",       "incr_hits",
    "decr_misses",        "decr_hits",         "cas_misses",
    "cas_hits",           "cas_badval",        "touch_hits",
    "touch_misses",       "store_too_large",   "store_no_memory",
    "limit_maxbytes",     "malloc_fails",      "bytes",
    "curr_items",         "total_items",       "expired_unfetched",
    "evicted_unfetched",  "evicted_active",    "evictions",
    "reclaimed",          "crawler_reclaimed", "crawler_items_checked",
    "lru_crawler_starts", "moves_to_cold",     "moves_to_warm",
    "moves_within_lru",   "direct_reclaims",
};
static_assert(ARRAY_LENGTH(fleet_names) <= FLEET_STATISTICS_MAX, "totals have room for every name");

static unsigned threads;
static uint64_t started;
static _Atomic uint64_t max_clients;

void statistics_init(unsigned worker_count)
{
    threads = worker_count;
    started = clock_refresh();
}

void statistics_set_max_clients(uint64_t count)
{
    max_clients = count;
}

void statistics_add(struct fleet_totals *totals, struct span reply)
{
    for (const char *newline; (newline = memchr(reply.start, '\n', reply.length));) {
        struct span line = {reply.start, (size_t)(newline - reply.start)};
        reply = span_after(reply, line.length + 1);
        span_next_word(&line);
        struct span name = span_next_word(&line);
        uint64_t value;
        for (size_t i = 0; i < ARRAY_LENGTH(fleet_names); i++)
            if (span_is(name, fleet_names[i]) && text_to_u64(line, &value))
                totals->sums[i] += value;
    }
}

static void put(FILE *out, const char *name, uint64_t value)
{
    fprintf(out, "STAT %s %" PRIu64 "\r\n", name, value);
}

static void put_time(FILE *out, const char *name, struct timeval time)
{
    fprintf(out, "STAT %s %lld.%06ld\r\n", name, (long long)time.tv_sec, (long)time.tv_usec);
}

static void put_process(FILE *out)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    put(out, "pid", (uint64_t)getpid());
    put(out, "uptime", (clock_now() - started) / SECOND);
    put(out, "time", (uint64_t)time(NULL));
    /* One word, since some clients skip a line that has more. */
    fputs("STAT version " MEMCACHED_VERSION "-mcring-" PACKAGE_VERSION "\r\n", out);
    fprintf(out, "STAT libevent %s\r\n", event_get_version());
    put(out, "pointer_size", 8 * sizeof(void *));
    put_time(out, "rusage_user", usage.ru_utime);
    put_time(out, "rusage_system", usage.ru_stime);
    put(out, "threads", threads);
    put(out, "max_connections", max_clients);
}

static uint64_t sum(const struct counters *total, enum counter first, enum counter last)
{
    uint64_t result = 0;
    for (enum counter counter = first; counter <= last; counter++)
        result += total->counts[counter];
    return result;
}

static void put_traffic(FILE *out)
{
    struct counters total;
    counters_sum(&total);
    put(out, "curr_connections", total.gauges[GAUGE_CLIENTS]);
    put(out, "total_connections", total.counts[COUNTER_CONNECTIONS]);
    put(out, "rejected_connections", total.counts[COUNTER_DROPPED_MAX_CLIENTS]);
    put(out, "connection_structures", total.gauges[GAUGE_CLIENTS]);
    put(out, "accepting_conns", 1);
    put(out, "listen_disabled_num", total.counts[COUNTER_ACCEPT_PAUSES]);
    put(out, "conn_yields", 0);
    put(out, "cmd_get", sum(&total, COUNTER_GET, COUNTER_GATS) + total.counts[COUNTER_MG]);
    put(out, "cmd_set", sum(&total, COUNTER_SET, COUNTER_CAS) + total.counts[COUNTER_MS]);
    put(out, "cmd_flush", total.counts[COUNTER_FLUSH_ALL]);
    put(out, "cmd_touch", sum(&total, COUNTER_GAT, COUNTER_GATS) + total.counts[COUNTER_TOUCH]);
    put(out, "cmd_meta", sum(&total, COUNTER_MG, COUNTER_ME));
    put(out, "get_hits", total.counts[COUNTER_HITS]);
    put(out, "get_misses", total.counts[COUNTER_MISSES]);
    put(out, "bytes_read", total.counts[COUNTER_BYTES_READ]);
    put(out, "bytes_written", total.counts[COUNTER_BYTES_WRITTEN]);
}

char *statistics_general(const struct fleet_totals *totals)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    put_process(out);
    put_traffic(out);
    for (size_t i = 0; i < ARRAY_LENGTH(fleet_names); i++)
        put(out, fleet_names[i], totals->sums[i]);
    fputs("END\r\n", out);
    fclose(out);
    return allocated(text);
}

const char *statistics_settings(const struct config *config)
{
    static _Thread_local char text[256];
    snprintf(text, sizeof text,
             "STAT maxconns %" PRIu64 "\r\n"
             "STAT num_threads %u\r\n"
             "STAT item_size_max %" PRIu64 "\r\n"
             "STAT binding_protocol ascii\r\n"
             "STAT cas_enabled yes\r\n"
             "STAT flush_enabled %s\r\n"
             "STAT lru_crawler no\r\n"
             "END\r\n",
             max_clients, threads, config->max_value_size, config->flush_all ? "yes" : "no");
    return text;
}
