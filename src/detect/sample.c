#include "detect/sample.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/keydump.h"
#include "backend/own.h"
#include "base/alloc.h"

enum {
    KEYS_IN_ALL = 24000,
    KEYS_OF_EACH_MIN = 200,
    DUMPS_AT_ONCE = 8, /* few enough that no server waits to be read */
    ATTEMPTS = 20,
};
#define PATIENCE (10 * SECOND)
#define RETRY_DELAY (250 * MILLISECOND)

/* The sampling of one server. */
struct draw {
    struct server *server;
    struct keydump *dump;
    struct event *retry;
    unsigned attempts;
    bool has_failed;
    struct sampled_key *keys;
    size_t count;
    size_t wanted;
};

static void on_key(void *context, const struct dumped_key *key)
{
    struct draw *draw = context;
    if (is_own_item(key->text, key->length))
        return;
    draw->keys[draw->count++] = (struct sampled_key){
        .text = memcpy(xmalloc(key->length), key->text, key->length), .length = key->length};
    if (draw->count == draw->wanted)
        keydump_cancel(&draw->dump);
}

static void on_end(void *context, enum keydump_result result, const char *cause)
{
    struct draw *draw = context;
    draw->dump = NULL;
    if (result == KEYDUMP_BUSY && draw->attempts < ATTEMPTS) {
        loop_timer_start(draw->retry, RETRY_DELAY);
    } else if (result != KEYDUMP_COMPLETE) {
        fprintf(stderr, "mcring: server %s %s\n", draw->server->address.text, cause);
        draw->has_failed = true;
    }
}

static void attempt(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct draw *draw = context;
    draw->attempts++;
    draw->dump = keydump_start(draw->server, &(struct keydump_order){.patience = PATIENCE,
                                                                     .is_for_sample = true,
                                                                     .on_key = on_key,
                                                                     .on_end = on_end,
                                                                     .context = draw});
}

static void run_draws(struct draw *draws, size_t count)
{
    for (size_t started = 0;;) {
        size_t under_way = keydumps_count();
        for (size_t i = 0; i < started; i++)
            under_way += evtimer_pending(draws[i].retry, NULL) != 0;
        if (started < count && under_way < DUMPS_AT_ONCE)
            attempt(-1, 0, &draws[started++]);
        else if (under_way > 0)
            loop_run_pass();
        else
            return;
    }
}

/* IPv4 goes first, as in the proxy. */
static bool resolve(const struct address *address, struct endpoint *endpoint)
{
    struct endpoint *found;
    size_t count;
    const char *problem = address_resolve(address, &found, &count);
    if (problem) {
        fprintf(stderr, "mcring: cannot resolve %s: %s\n", address->host, problem);
        return false;
    }
    *endpoint = found[0];
    for (size_t i = 1; i < count && endpoint->storage.ss_family != AF_INET; i++)
        if (found[i].storage.ss_family == AF_INET)
            *endpoint = found[i];
    free(found);
    return true;
}

static bool prepare_draw(struct sample *sample, struct draw *draws, size_t index)
{
    const struct address *address = &sample->pool->servers[index].address;
    struct draw *draw = &draws[index];
    struct endpoint endpoint;
    if (!resolve(address, &endpoint))
        return false;
    address_from_endpoint(&sample->servers[index].ip, &endpoint);
    draw->server = server_restore(address, &endpoint, NULL);
    server_set_access(draw->server, sample->pool->access);
    server_set_admission(draw->server, ADMISSION_GRANTED);
    draw->retry = loop_timer(attempt, draw);
    draw->wanted = MAX(KEYS_IN_ALL / sample->pool->server_count, KEYS_OF_EACH_MIN);
    draw->keys = xcalloc(draw->wanted, sizeof *draw->keys);
    for (const struct draw *other = draws; other < draw; other++) {
        if (other->server->machine == draw->server->machine) {
            fprintf(stderr, "mcring: %s and %s are one server: give it once\n",
                    other->server->address.text, address->text);
            return false;
        }
    }
    return true;
}

static void interleave(struct sample *sample, const struct draw *draws, size_t count)
{
    sample->keys = xcalloc(count * draws->wanted, sizeof *sample->keys);
    for (size_t turn = 0; turn < draws->wanted; turn++) {
        for (size_t i = 0; i < count; i++) {
            if (turn < draws[i].count) {
                sample->keys[sample->count] = draws[i].keys[turn];
                sample->keys[sample->count++].server = i;
                sample->servers[i].key_count++;
            }
        }
    }
}

bool sample_take(struct sample *sample, const struct pool_config *pool)
{
    size_t count = pool->server_count;
    *sample = (struct sample){.pool = pool, .servers = xcalloc(count, sizeof *sample->servers)};
    struct loop *loop = loop_new(0);
    loop_enter(loop);
    struct draw *draws = xcalloc(count, sizeof *draws);
    bool is_whole = true;
    for (size_t i = 0; is_whole && i < count; i++)
        is_whole = prepare_draw(sample, draws, i);
    if (is_whole) {
        run_draws(draws, count);
        interleave(sample, draws, count);
    }
    for (struct draw *draw = draws; draw < draws + count && draw->server; draw++) {
        is_whole &= !draw->has_failed;
        server_release(draw->server);
        event_free(draw->retry);
        free(draw->keys);
    }
    free(draws);
    loop_free(loop);
    return is_whole;
}

void sample_free(struct sample *sample)
{
    for (size_t i = 0; i < sample->count; i++)
        free(sample->keys[i].text);
    free(sample->keys);
    free(sample->servers);
}
