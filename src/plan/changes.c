#include "plan/changes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_MAX = 5 };

/*
 * Describes one kind of change to a server, or returns NULL. `other` has the same name in the other
 * version of the pool, or is NULL.
 */
typedef char *node_change(const struct node *node, const struct node *other);

static char *presence_change(const struct node *node, const struct node *other)
{
    return other ? NULL : xstrdup(node->name);
}

static char *weight_change(const struct node *before, const struct node *after)
{
    if (!after || before->weight == after->weight)
        return NULL;
    return xasprintf("%s (%.12g to %.12g)", before->name, (double)before->weight / WEIGHT_UNIT,
                     (double)after->weight / WEIGHT_UNIT);
}

static char *zone_change(const struct node *before, const struct node *after)
{
    if (!after)
        return NULL;
    const char *from = before->zone ? before->zone : "no zone";
    const char *to = after->zone ? after->zone : "no zone";
    return strcmp(from, to) == 0 ? NULL : xasprintf("%s (%s to %s)", before->name, from, to);
}

static char *address_change(const struct node *before, const struct node *after)
{
    if (!after || strcmp(before->address.text, after->address.text) == 0)
        return NULL;
    return xasprintf("%s (its %.1f%% of keys follow it from %s to %s)", before->name,
                     100 * after->share, before->address.text, after->address.text);
}

/* For each of `pool`'s servers, the one of that name in `other`, or NULL. */
static const struct node **find_namesakes(const struct pool *pool, const struct pool *other)
{
    const struct node **namesakes = xcalloc(pool->node_count, sizeof(const struct node *));
    for (size_t i = 0; i < pool->node_count; i++) {
        /* Most edits keep the order, so start at the server's own index. */
        for (size_t step = 0; step < other->node_count && !namesakes[i]; step++) {
            const struct node *candidate = &other->nodes[(i + step) % other->node_count];
            if (strcmp(candidate->name, pool->nodes[i].name) == 0)
                namesakes[i] = candidate;
        }
    }
    return namesakes;
}

static void describe_nodes(json_t *phrases, const char *verb, node_change *change,
                           const struct pool *pool, const struct node **namesakes)
{
    char *phrase;
    size_t length;
    FILE *out = allocated(open_memstream(&phrase, &length));
    size_t count = 0;
    fputs(verb, out);
    for (size_t i = 0; i < pool->node_count; i++) {
        char *text = change(&pool->nodes[i], namesakes[i]);
        if (text && count++ < LISTED_MAX)
            fprintf(out, "%s %s", count > 1 ? "," : "", text);
        free(text);
    }
    if (count > LISTED_MAX)
        fprintf(out, " and %zu more", count - LISTED_MAX);
    fclose(out);
    if (count)
        json_array_append_new(phrases, json_string(phrase));
    free(phrase);
}

static void describe_settings(json_t *phrases, const struct pool_config *before,
                              const struct pool_config *after)
{
    const struct placement_rules *from = &before->placement;
    const struct placement_rules *to = &after->placement;
    if (from->distribution != to->distribution)
        json_array_append_new(phrases, json_string("changed the distribution"));
    else if (from->distribution == DISTRIBUTION_RING && from->vnodes != to->vnodes)
        json_array_append_new(phrases,
                              json_sprintf("changed vnodes (%u to %u)", from->vnodes, to->vnodes));
    if (key_hasher_fingerprint(&from->hasher) != key_hasher_fingerprint(&to->hasher))
        json_array_append_new(phrases, json_string("changed how keys are hashed"));
    if (before->replicas != after->replicas)
        json_array_append_new(phrases, json_sprintf("changed replicas (%u to %u)", before->replicas,
                                                    after->replicas));
}

void changes_describe(json_t *phrases, const struct pool *before, const struct pool *after)
{
    const struct node **predecessors = find_namesakes(after, before);
    const struct node **successors = find_namesakes(before, after);
    describe_nodes(phrases, "added", presence_change, after, predecessors);
    describe_nodes(phrases, "removed", presence_change, before, successors);
    describe_nodes(phrases, "reweighted", weight_change, before, successors);
    describe_nodes(phrases, "changed the address of", address_change, before, successors);
    describe_nodes(phrases, "changed the zone of", zone_change, before, successors);
    describe_settings(phrases, before->config, after->config);
    free(predecessors);
    free(successors);
}
