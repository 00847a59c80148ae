#include "map/misplaced.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/keydump.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/log.h"

enum {
    SERVERS_MAX = 8,
    NEGLIGIBLE_ITEMS = 8, /* so that the map alone causes no listing */
    KEYS_OF_EACH = 200,
    KEYS_MIN = 50,
    LUCKY_PERCENT = 15,
};
#define PATIENCE (10 * SECOND)

struct check {
    char *pool_name;
    size_t servers_begun;
    size_t keys;
    size_t placed_by_file;
    size_t placed_by_map; /* which may be about to hand them over */
    STAILQ_ENTRY(check) entry;
};

/* The first is under way. */
static STAILQ_HEAD(, check) checks = STAILQ_HEAD_INITIALIZER(checks);

static struct {
    struct keydump *dump;
    uint64_t machine;
    size_t keys;
} listing;

static void advance(void);

/* NULL once it has gone, or the thread is ending. */
static const struct pool *wanted_pool(const struct check *check)
{
    return current_view ? layout_pool_named(current_view->snapshot->wanted, check->pool_name)
                        : NULL;
}

static bool is_placed_by(const struct pool *pool, const struct dumped_key *key)
{
    const struct node *replicas[REPLICAS_MAX];
    size_t count =
        pool ? pool_replicas(pool, pool_position(pool, key->text, key->length), replicas) : 0;
    for (size_t i = 0; i < count; i++)
        if (replicas[i]->server->machine == listing.machine)
            return true;
    return false;
}

static void count_key(struct check *check, const struct pool *pool, const struct dumped_key *key)
{
    const struct layout *file = current_view->snapshot->wanted;
    if (is_own_item(key->text, key->length) ||
        (layout_space_of(file, pool, key->text, key->length) && !layout_has_port(file, pool)))
        return;
    check->keys++;
    check->placed_by_file += is_placed_by(pool, key);
    check->placed_by_map +=
        is_placed_by(layout_pool_named(current_view->layout, check->pool_name), key);
}

static void on_key(void *context, const struct dumped_key *key)
{
    const struct pool *pool = wanted_pool(context);
    if (pool)
        count_key(context, pool, key);
    if (++listing.keys == KEYS_OF_EACH) {
        keydump_cancel(&listing.dump);
        advance();
    }
}

/* It is only advice, so a server that is busy or refuses is not asked again. */
static void on_end(void *context, enum keydump_result result, const char *cause)
{
    (void)context, (void)result, (void)cause;
    advance();
}

static void report(const struct check *check, const struct pool *pool)
{
    if (check->keys < KEYS_MIN)
        return;
    /* Among few servers, even a wrong hash places half of the keys. */
    size_t by_chance = 100 * (size_t)pool->config->replicas / MAX(pool->owner_count, 1);
    size_t percent = 100 * MAX(check->placed_by_file, check->placed_by_map) / check->keys;
    if (percent < MIN(MAX(50, by_chance + LUCKY_PERCENT), 100 - LUCKY_PERCENT))
        log_warning(
            "pool %s: %zu%% of %zu sampled keys lie on other servers than the file says, "
            "so they miss. To keep them, change to the file that `mcring detect ADDRESS...' "
            "prints before any client writes",
            check->pool_name, 100 - percent, check->keys);
}

static void advance(void)
{
    for (struct check *check; (check = STAILQ_FIRST(&checks));) {
        const struct pool *pool = wanted_pool(check);
        size_t count = pool ? MIN(pool->node_count, SERVERS_MAX) : 0;
        if (check->servers_begun < count) {
            struct server *server =
                pool->nodes[check->servers_begun++ * pool->node_count / count].server;
            listing.machine = server->machine;
            listing.keys = 0;
            listing.dump =
                keydump_start(server, &(struct keydump_order){.patience = PATIENCE,
                                                              .is_for_sample = true,
                                                              .negligible_items = NEGLIGIBLE_ITEMS,
                                                              .on_key = on_key,
                                                              .on_end = on_end,
                                                              .context = check});
            return;
        }
        if (pool)
            report(check, pool);
        STAILQ_REMOVE_HEAD(&checks, entry);
        free(check->pool_name);
        free(check);
    }
}

void misplaced_check(const struct pool *pool)
{
    if (pool->owner_count <= pool->config->replicas)
        return;
    struct check *check = xcalloc(1, sizeof *check);
    check->pool_name = xstrdup(pool->config->name);
    STAILQ_INSERT_TAIL(&checks, check, entry);
    if (check == STAILQ_FIRST(&checks))
        advance();
}
