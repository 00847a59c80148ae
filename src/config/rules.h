/* A file's [rule NAME] sections. For a key, the first rule whose conditions all hold applies. */
#pragma once

#include "config/rule_tree.h"

enum condition { CONDITION_CLIENT, CONDITION_USER, CONDITION_POOL, CONDITION_PREFIX, CONDITIONS };

enum rule_access { ACCESS_ALL, ACCESS_READ, ACCESS_NONE };

/* The values of one condition, of which any will do. With none, it holds. */
struct alternatives {
    char **texts; /* for a client, the `bits` of net/network.h */
    size_t count;
};

struct rule {
    char *name;
    int line;
    struct alternatives conditions[CONDITIONS];
    enum rule_access access;
    unsigned requests_per_second; /* this and the next are 0 without a limit */
    uint64_t bytes_per_second;
    uint64_t limits_digest;     /* of its name and those two: the same in any file and release */
    struct rule_counts *counts; /* see placement/rule_counts.h */
};

struct rules {
    struct rule *list;
    size_t count;
    size_t condition_count;
    struct rule_tree trees[CONDITIONS]; /* this and the rest are set by rules_index() */
    bool has_limits;
};

static inline bool rule_has_limit(const struct rule *rule)
{
    return rule->requests_per_second || rule->bytes_per_second;
}

/* Call once all rules are in the list. */
void rules_index(struct rules *rules);

/* Takes NULL as well. */
void rules_free(struct rules *rules);

/* What is compared for a condition. A name includes its NUL, so that only all of it matches. */
static inline struct span condition_text(enum condition kind, const char *text)
{
    return (struct span){text, strlen(text) + (kind == CONDITION_USER || kind == CONDITION_POOL)};
}

/* The rules whose condition of that kind holds for `text`. */
static inline const struct rule_set *rules_find(const struct rules *rules, enum condition kind,
                                                const char *text)
{
    return rule_tree_find(&rules->trees[kind], condition_text(kind, text));
}

/* The first rule that is in the set of each kind, or NULL. */
static inline const struct rule *rules_first(const struct rules *rules,
                                             const struct rule_set *const sets[CONDITIONS])
{
    uint64_t used = sets[0]->used & sets[1]->used & sets[2]->used & sets[3]->used;
    for (; used; used &= used - 1) {
        int i = __builtin_ctzll(used);
        uint64_t word =
            sets[0]->words[i] & sets[1]->words[i] & sets[2]->words[i] & sets[3]->words[i];
        if (word)
            return &rules->list[64 * i + __builtin_ctzll(word)];
    }
    return NULL;
}
