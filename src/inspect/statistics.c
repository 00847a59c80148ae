#include "inspect/statistics.h"

#include <event2/event.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "client/acceptor.h"
#include "client/local.h"
#include "inspect/conns.h"
#include "route/broadcast.h"
#include "stats/counters.h"

uint64_t statistics_started;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the baselines */

/* A pool's port counts its own clients. All ports share max_clients, and so the refusals. */
static void sum_for_port(struct counters *own, uint32_t space)
{
    struct counters all;
    counters_sum(&all, 0);
    counters_sum(own, space);
    own->counts[COUNTER_DROPPED_MAX_CLIENTS] = all.counts[COUNTER_DROPPED_MAX_CLIENTS];
    own->counts[COUNTER_ACCEPT_PAUSES] = all.counts[COUNTER_ACCEPT_PAUSES];
}

/* The counters also feed the metrics, which must only grow. So a reset notes where they stood. */
static void reset(uint32_t space)
{
    pthread_mutex_lock(&mutex);
    sum_for_port(counters_baseline(space), space);
    pthread_mutex_unlock(&mutex);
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
    put(out, "uptime", (clock_now() - statistics_started) / SECOND);
    put(out, "time", (uint64_t)time(NULL));
    /* One word, since some clients skip a line that has more. */
    fputs("STAT version " MEMCACHED_VERSION "-mcring-" PACKAGE_VERSION "\r\n", out);
    fprintf(out, "STAT libevent %s\r\n", event_get_version());
    put(out, "pointer_size", 8 * sizeof(void *));
    put_time(out, "rusage_user", usage.ru_utime);
    put_time(out, "rusage_system", usage.ru_stime);
    put(out, "threads", loops_worker_count());
    put(out, "max_connections", acceptor_max_clients());
}

/*
 * Tools subtract one figure from another, so each total is made of the parts that are shown. All
 * are counted here: the servers also see other proxies and this one's own copies and probes, and
 * miss what the hot cache answers.
 */
static void put_commands(FILE *out, const struct counters *own)
{
    uint64_t hits = own->counts[COUNTER_HITS], misses = own->counts[COUNTER_MISSES];
    const tally *results = own->results, *counts = own->counts;

    put(out, "cmd_get", hits + misses);
    put(out, "cmd_set",
        results[RESULT_SET] + results[RESULT_CAS_HIT] + results[RESULT_CAS_MISS] +
            results[RESULT_CAS_BADVAL]);
    put(out, "cmd_flush", own->counts[COUNTER_FLUSH_ALL]);
    put(out, "cmd_touch", results[RESULT_TOUCH_HIT] + results[RESULT_TOUCH_MISS]);
    put(out, "cmd_meta",
        counts[COUNTER_MG] + counts[COUNTER_MS] + counts[COUNTER_MD] + counts[COUNTER_MA] +
            counts[COUNTER_ME]);
    put(out, "get_hits", hits);
    put(out, "get_misses", misses);
    put(out, "cas_misses", results[RESULT_CAS_MISS]);
    put(out, "cas_hits", results[RESULT_CAS_HIT]);
    put(out, "cas_badval", results[RESULT_CAS_BADVAL]);
    put(out, "touch_hits", results[RESULT_TOUCH_HIT]);
    put(out, "touch_misses", results[RESULT_TOUCH_MISS]);
}

static void put_general(FILE *out, const struct fleet_stats *fleet)
{
    struct counters own;
    pthread_mutex_lock(&mutex);
    sum_for_port(&own, fleet->space);
    /* The two were not read at one moment. */
    uint64_t clients =
        own.counts[COUNTER_CONNECTIONS] - MIN(own.counts[COUNTER_CONNECTIONS], own.clients_closed);
    counters_subtract(&own, counters_baseline(fleet->space));
    pthread_mutex_unlock(&mutex);
    put_process(out);
    put(out, "curr_connections", clients);
    put(out, "total_connections", own.counts[COUNTER_CONNECTIONS]);
    put(out, "rejected_connections", own.counts[COUNTER_DROPPED_MAX_CLIENTS]);
    put(out, "connection_structures", clients);
    put(out, "accepting_conns", 1);
    put(out, "listen_disabled_num", own.counts[COUNTER_ACCEPT_PAUSES]);
    put(out, "conn_yields", 0);
    put_commands(out, &own);
    put(out, "bytes_read", own.counts[COUNTER_BYTES_READ]);
    put(out, "bytes_written", own.counts[COUNTER_BYTES_WRITTEN]);
    fleet_stats_write(fleet, out);
}

static void put_settings(FILE *out, struct fleet_stats fleet, const struct config *config)
{
    put(out, "maxconns", acceptor_max_clients());
    put(out, "verbosity", config->log_level == LEVEL_DEBUG);
    put(out, "num_threads", loops_worker_count());
    fputs("STAT binding_protocol auto-negotiate\r\n", out);
    /* A client can do only what both the proxy and the servers allow. */
    fleet_stats_limit(&fleet, "item_size_max", config->max_value_size);
    fleet_stats_limit(&fleet, "flush_enabled", config->flush_all);
    fleet_stats_limit(&fleet, "cas_enabled", true);
    fleet_stats_write(&fleet, out);
}

static char *report(const struct fleet_stats *fleet, const struct config *config)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    if (fleet->topic == TOPIC_SETTINGS)
        put_settings(out, *fleet, config);
    else
        put_general(out, fleet);
    fputs("END\r\n", out);
    fclose(out);
    return allocated(text);
}

void statistics_init(void)
{
    if (!statistics_started)
        statistics_started = clock_refresh();
    stats_hooks =
        (struct stats_hooks){.report = report, .reset = reset, .list_clients = conns_list};
}
