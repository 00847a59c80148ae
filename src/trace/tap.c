#include "trace/tap.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "route/answer.h"
#include "trace/slowlog.h"

struct tap {
    struct tap_filter filter;
    struct trace_record *filling;
    struct trace_record *emptied; /* the reader's: the two swap, so that no worker waits for it */
    size_t count;
    uint64_t dropped;
    LIST_ENTRY(tap) entry;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* guards the taps and their list */
static LIST_HEAD(, tap) taps;
static _Atomic unsigned open_count;

static bool is_wanted(const struct tap_filter *filter, const struct ended_request *ended)
{
    const struct command *command = ended->command;
    return (filter->client.kind == PEER_UNKNOWN || peer_matches(ended->client, &filter->client)) &&
           (filter->prefix_length == 0 ||
            (command->key_length >= filter->prefix_length &&
             memcmp(command->key, filter->prefix, filter->prefix_length) == 0));
}

void taps_offer(const struct ended_request *ended)
{
    if (open_count == 0)
        return;
    struct tap *tap;
    pthread_mutex_lock(&mutex);
    LIST_FOREACH (tap, &taps, entry) {
        if (!is_wanted(&tap->filter, ended))
            continue;
        if (tap->count < TAP_CAPACITY)
            trace_record_describe(&tap->filling[tap->count++], ended);
        else
            tap->dropped++;
    }
    pthread_mutex_unlock(&mutex);
}

struct tap *tap_open(const struct tap_filter *filter)
{
    if (open_count == TAPS_MAX)
        return NULL;
    struct tap *tap = xmalloc(sizeof *tap);
    *tap = (struct tap){.filter = *filter,
                        .filling = xreallocarray(NULL, TAP_CAPACITY, sizeof *tap->filling),
                        .emptied = xreallocarray(NULL, TAP_CAPACITY, sizeof *tap->emptied)};
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&taps, tap, entry);
    pthread_mutex_unlock(&mutex);
    open_count++;
    answers_watch(0);
    return tap;
}

void tap_close(struct tap *tap)
{
    pthread_mutex_lock(&mutex);
    LIST_REMOVE(tap, entry);
    pthread_mutex_unlock(&mutex);
    free(tap->filling);
    free(tap->emptied);
    free(tap);
    if (--open_count == 0)
        answers_watch(SLOW_DURATION);
}

struct tap_catch tap_empty(struct tap *tap)
{
    pthread_mutex_lock(&mutex);
    struct trace_record *filled = tap->filling;
    struct tap_catch catch = {filled, tap->count, tap->dropped};
    tap->filling = tap->emptied;
    tap->emptied = filled;
    tap->count = 0;
    tap->dropped = 0;
    pthread_mutex_unlock(&mutex);
    return catch;
}
