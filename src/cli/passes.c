#include "cli/passes.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "cluster/layout.h"

/* Without DNS there is no ring to compare, so the rules that would build it stand in. */
static bool discover_alike(const struct pool_config *a, const struct pool_config *b)
{
    if (!a->discover || !b->discover)
        return a->discover == b->discover;
    return strcmp(a->discover->text, b->discover->text) == 0 && a->replicas == b->replicas &&
           a->placement.distribution == b->placement.distribution &&
           a->placement.vnodes == b->placement.vnodes &&
           key_hasher_fingerprint(&a->placement.hasher) ==
               key_hasher_fingerprint(&b->placement.hasher);
}

static void compare_pools(const struct pool *here, const struct pool *there, bool *differs)
{
    if (here && there &&
        (here->fingerprint != there->fingerprint || !discover_alike(here->config, there->config)))
        differs[here->index] = true;
}

/* Marks the pool that takes the keys which start with `prefix`, if `other` puts them elsewhere. */
static void compare_keys(const struct layout *layout, const struct layout *other,
                         const char *prefix, bool *differs)
{
    compare_pools(layout_pool_for_key(layout, prefix, strlen(prefix)),
                  layout_pool_for_key(other, prefix, strlen(prefix)), differs);
}

static void check_file(struct source *source, int line, const char *name,
                       const struct layout *layout, const struct layout *other)
{
    bool *differs = xcalloc(layout->pool_count, sizeof *differs);
    compare_keys(layout, other, "", differs);
    for (size_t i = 0; i < layout->prefix_count; i++)
        compare_keys(layout, other, layout->prefixes[i].text, differs);
    for (size_t i = 0; i < other->prefix_count; i++)
        compare_keys(layout, other, other->prefixes[i].text, differs);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (config_has_port(layout->config, pool->config->name))
            compare_pools(pool, layout_pool_in_space(other, pool->space), differs);

    for (size_t i = 0; i < layout->pool_count; i++)
        if (differs[i] && !layout->pools[i].config->handover)
            report_warning(source, line,
                           "pool \"%s\" has no handover in %s, though the two files place its keys "
                           "differently, so proxies on that file leave stale values: set handover "
                           "in both",
                           layout->pools[i].config->name, name);
    free(differs);
}

void passes_check(const char *path, struct config *config, struct config *peer,
                  struct config_report *report)
{
    struct source source = {.path = path, .report = report};
    struct layout *ours = layout_build(config, NULL);
    struct layout *theirs = layout_build(peer, NULL);
    check_file(&source, config->handover_with_line, path, ours, theirs);
    check_file(&source, config->handover_with_line, config->handover_with, theirs, ours);
    layout_release(ours);
    layout_release(theirs);
}
