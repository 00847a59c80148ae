#include "cluster/mirror.h"

#include "cluster/fingerprint.h"

static enum mirror_turn turn_of_mirror(const struct pool *mirror, const struct pool *former,
                                       const struct layout *layout, const struct layout *before)
{
    const struct mirroring *now = &mirror->mirroring;
    uint32_t source = mirror->mirror_of->space;
    uint64_t keys = layout_pool_keys(layout, mirror->mirror_of);
    if (former->mirror_of) {
        if (former->mirror_of->space != source ||
            layout_pool_keys(before, former->mirror_of) != keys)
            return MIRROR_AFRESH;
        if (now->kept_share < now->share && former->mirroring.kept_share > 0)
            return MIRROR_AFRESH; /* other proxies have turned out to write too */
        return now->kept_share > former->mirroring.kept_share ? MIRROR_GAINS : MIRROR_AS_BEFORE;
    }
    /* It has changed places with its own mirror, and holds the very items that clients last saw. */
    bool swapped = former->mirror && former->mirror->space == source &&
                   layout_pool_keys(before, former) == keys;
    return swapped ? MIRROR_AS_BEFORE : MIRROR_AFRESH;
}

/* A port's clients are drained from its old pool. If that still takes their writes, none follow. */
static enum mirror_turn turn_of_promoted(const struct pool *pool, const struct pool *former,
                                         const struct layout *layout)
{
    const struct pool *source = layout_pool_in_space(layout, former->mirror_of->space);
    bool loses_writes =
        source && !source->mirror_of && config_has_port(layout->config, pool->config->name);
    bool had_rivals = layout->config->handover_with && former->mirroring.kept_share > 0;
    return loses_writes || had_rivals ? MIRROR_AFRESH : MIRROR_GAINS;
}

enum mirror_turn mirror_turn(const struct pool *pool, const struct layout *layout,
                             const struct layout *before)
{
    const struct pool *former = before ? layout_pool_in_space(before, pool->space) : NULL;
    if (pool->mirror_of)
        return former ? turn_of_mirror(pool, former, layout, before) : MIRROR_AFRESH;
    return former && former->mirror_of ? turn_of_promoted(pool, former, layout) : MIRROR_AS_BEFORE;
}
