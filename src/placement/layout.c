#include "placement/layout.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "server/lease.h"

/* Of memory_limit, for all mirrors' queues together. */
enum { QUEUE_SHARE = 16 };

static bool prefix_starts(const struct pool_prefix *prefix, const char *key, size_t length)
{
    return prefix->length <= length && memcmp(prefix->text, key, prefix->length) == 0;
}

/*
 * Whatever starts a key also starts the last prefix that sorts no later than the key. So the
 * longest match is `last` or one of its ancestors.
 */
static const struct pool_prefix *longest_match(const struct pool_prefix *last, const char *key,
                                               size_t length)
{
    while (last && !prefix_starts(last, key, length))
        last = last->parent;
    return last;
}

static int compare_prefixes(const void *left, const void *right)
{
    return strcmp(((const struct pool_prefix *)left)->text,
                  ((const struct pool_prefix *)right)->text);
}

static void layout_index_prefixes(struct layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->pool_count; i++)
        count += layout->pools[i].config->prefix_count;
    struct pool_prefix *prefixes = layout->prefixes = xcalloc(count, sizeof *prefixes);

    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        if (pool->config->prefix_count == 0 && !pool->config->port_only)
            layout->default_pool = pool;
        for (size_t j = 0; j < pool->config->prefix_count; j++) {
            const char *text = pool->config->prefixes[j];
            prefixes[layout->prefix_count++] = (struct pool_prefix){text, strlen(text), pool, NULL};
        }
    }
    qsort(prefixes, count, sizeof *prefixes, compare_prefixes);
    for (size_t i = 1; i < count; i++)
        prefixes[i].parent = longest_match(&prefixes[i - 1], prefixes[i].text, prefixes[i].length);
}

static uint64_t add_text(uint64_t sum, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), sum);
}

static uint64_t layout_prefix_fingerprint(const struct layout *layout)
{
    uint64_t sum = layout->default_pool ? add_text(0, layout->default_pool->config->name) : 0;
    for (size_t i = 0; i < layout->prefix_count; i++) {
        const struct pool_prefix *prefix = &layout->prefixes[i];
        sum = add_text(add_text(sum, prefix->text), prefix->pool->config->name);
    }
    return sum;
}

/* A layout may lack the file's mirror, if it is one of a hand-over. */
static struct pool *find_mirror(struct layout *layout, const struct pool *source)
{
    const struct config *file = layout->config->origin ? layout->config->origin : layout->config;
    const struct pool_config *own = config_pool_named(file, source->config->name);
    const struct pool *mirror = own && own->mirror ? layout_pool_named(layout, own->mirror) : NULL;
    bool fits = mirror && mirror != source && mirror->config->port_only;
    return fits ? &layout->pools[mirror->index] : NULL;
}

static void layout_link_mirrors(struct layout *layout)
{
    struct pool *end = layout->pools + layout->pool_count;
    size_t count = 0;
    for (struct pool *pool = layout->pools; pool < end; pool++) {
        struct pool *mirror = pool->config->mirror ? find_mirror(layout, pool) : NULL;
        if (mirror && !mirror->mirror_of && !mirror->mirror && !pool->mirror_of) {
            pool->mirror = mirror;
            mirror->mirror_of = pool;
            mirror->mirroring.share = pool->config->mirror_share;
            count++;
        }
    }
    for (struct pool *pool = layout->pools; count > 0 && pool < end; pool++)
        if (pool->mirror_of)
            pool->mirroring.bytes_max = layout->config->memory_limit / QUEUE_SHARE / count;
}

struct layout *layout_build(struct config *config, const struct discovery *discovered)
{
    struct layout *layout = xmalloc(sizeof *layout);
    *layout = (struct layout){
        .references = 1,
        .config = config_retain(config),
        .pools = xcalloc(config->pool_count, sizeof *layout->pools),
        .pool_count = config->pool_count,
    };
    for (size_t i = 0; i < layout->pool_count; i++) {
        layout->pools[i].index = i;
        layout->pools[i].lease = &lease_for_ever;
        pool_init(&layout->pools[i], &config->pools[i], discovered ? &discovered[i] : NULL);
    }
    layout_index_prefixes(layout);
    layout->prefix_fingerprint = layout_prefix_fingerprint(layout);
    layout_link_mirrors(layout);
    return layout;
}

/* The pool whose discovered nodes `pool` is to have. */
static const struct pool *discoverer_for(const struct pool *pool, const struct layout *earlier)
{
    const struct discover *name = pool->config->discover;
    for (size_t i = 0; name && pool_count_discovered(pool) == 0 && i < earlier->pool_count; i++) {
        const struct pool *other = &earlier->pools[i];
        if (pool_count_discovered(other) > 0 &&
            strcmp(other->config->discover->text, name->text) == 0)
            return other;
    }
    return pool;
}

struct layout *layout_keep_discovered(struct layout *layout, const struct layout *earlier)
{
    bool lacking = false;
    for (size_t i = 0; earlier && i < layout->pool_count; i++)
        lacking |= discoverer_for(&layout->pools[i], earlier) != &layout->pools[i];
    if (!lacking)
        return layout;

    struct discovery *found = xcalloc(layout->pool_count, sizeof *found);
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *pool = discoverer_for(&layout->pools[i], earlier);
        found[i].addresses = xcalloc(pool_count_discovered(pool), sizeof *found[i].addresses);
        for (size_t j = pool->config->server_count; j < pool->node_count; j++)
            found[i].addresses[found[i].count++] = pool->nodes[j].address;
    }
    struct layout *replacement = layout_build(layout->config, found);
    for (size_t i = 0; i < layout->pool_count; i++)
        free(found[i].addresses);
    free(found);
    layout_release(layout);
    return replacement;
}

struct layout *layout_retain(struct layout *layout)
{
    if (layout)
        layout->references++;
    return layout;
}

void layout_release(struct layout *layout)
{
    if (!layout || --layout->references > 0)
        return;
    for (size_t i = 0; i < layout->pool_count; i++)
        pool_destroy(&layout->pools[i]);
    free(layout->pools);
    free(layout->prefixes);
    config_release(layout->config);
    free(layout);
}

const struct pool *layout_pool_named(const struct layout *layout, const char *name)
{
    for (size_t i = 0; i < layout->pool_count; i++)
        if (strcmp(layout->pools[i].config->name, name) == 0)
            return &layout->pools[i];
    return NULL;
}

const struct pool *layout_pool_in_space(const struct layout *layout, uint32_t space)
{
    for (size_t i = 0; i < layout->pool_count; i++)
        if (layout->pools[i].space == space)
            return &layout->pools[i];
    return NULL;
}

static bool prefix_sorts_after(const struct pool_prefix *prefix, const char *key, size_t length)
{
    int order = memcmp(prefix->text, key, prefix->length < length ? prefix->length : length);
    return order ? order > 0 : prefix->length > length;
}

const struct pool *layout_match_prefix(const struct layout *layout, const char *key, size_t length)
{
    size_t low = 0;
    size_t high = layout->prefix_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (prefix_sorts_after(&layout->prefixes[middle], key, length))
            high = middle;
        else
            low = middle + 1;
    }
    const struct pool_prefix *match =
        low ? longest_match(&layout->prefixes[low - 1], key, length) : NULL;
    return match ? match->pool : NULL;
}
