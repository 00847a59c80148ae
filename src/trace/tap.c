#include "trace/tap.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "route/answer.h"
#include "trace/slowlog.h"

struct tap {
    _Atomic bool open;
    pthread_mutex_t mutex; /* guards the rest, and changes of `open` */
    struct tap_filter filter;
    struct trace_record *filling;
    struct trace_record *emptied; /* the reader's: the two swap, so that no worker waits for it */
    size_t count;
    uint64_t dropped;
};

static struct tap taps[TAPS_MAX];
static _Atomic unsigned open_count;

static void set_open_count(unsigned count)
{
    open_count = count;
    answers_watch(count > 0 ? 0 : SLOW_DURATION);
}

void taps_init(void)
{
    for (size_t i = 0; i < TAPS_MAX; i++)
        pthread_mutex_init(&taps[i].mutex, NULL);
    set_open_count(0);
}

bool taps_are_open(void)
{
    return open_count > 0;
}

static bool is_wanted(const struct tap_filter *filter, const struct passing *passing)
{
    const struct command *command = passing->command;
    return (filter->client.kind == PEER_UNKNOWN ||
            peer_matches(passing->client, &filter->client)) &&
           (filter->prefix_length == 0 ||
            (command->key_length >= filter->prefix_length &&
             memcmp(command->key, filter->prefix, filter->prefix_length) == 0));
}

void taps_offer(const struct passing *passing)
{
    for (struct tap *tap = taps; tap < taps + TAPS_MAX; tap++) {
        if (!tap->open)
            continue;
        pthread_mutex_lock(&tap->mutex);
        if (tap->open && is_wanted(&tap->filter, passing)) {
            if (tap->count < TAP_CAPACITY)
                trace_record_describe(&tap->filling[tap->count++], passing);
            else
                tap->dropped++;
        }
        pthread_mutex_unlock(&tap->mutex);
    }
}

struct tap *tap_open(const struct tap_filter *filter)
{
    if (open_count == TAPS_MAX)
        return NULL;
    struct tap *tap = taps;
    while (tap->open)
        tap++;
    pthread_mutex_lock(&tap->mutex);
    tap->filter = *filter;
    tap->filling = xreallocarray(NULL, TAP_CAPACITY, sizeof *tap->filling);
    tap->emptied = xreallocarray(NULL, TAP_CAPACITY, sizeof *tap->emptied);
    tap->count = 0;
    tap->dropped = 0;
    tap->open = true;
    pthread_mutex_unlock(&tap->mutex);
    set_open_count(open_count + 1);
    return tap;
}

void tap_close(struct tap *tap)
{
    pthread_mutex_lock(&tap->mutex);
    tap->open = false;
    pthread_mutex_unlock(&tap->mutex);
    free(tap->filling);
    free(tap->emptied);
    set_open_count(open_count - 1);
}

struct tap_catch tap_empty(struct tap *tap)
{
    pthread_mutex_lock(&tap->mutex);
    struct trace_record *filled = tap->filling;
    struct tap_catch catch = {filled, tap->count, tap->dropped};
    tap->filling = tap->emptied;
    tap->emptied = filled;
    tap->count = 0;
    tap->dropped = 0;
    pthread_mutex_unlock(&tap->mutex);
    return catch;
}
