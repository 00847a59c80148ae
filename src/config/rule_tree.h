/*
 * Finds the rules whose condition of one kind holds for a text. A condition is a prefix of that
 * text, so a search takes a step for each of its bytes at most, however many rules there are.
 */
#pragma once

#include <stdint.h>

#include "protocol/text.h"

enum { RULES_MAX = 64 * 64 };

/* Rules by their place in the file. */
struct rule_set {
    uint64_t used; /* a bit for each word that is not 0 */
    uint64_t words[RULES_MAX / 64];
};

struct rule_prefix {
    struct span text;
    unsigned rule;
};

struct rule_node {
    uint32_t set;      /* of the rules with a prefix that ends here or above */
    uint32_t children; /* the first: there is one for each byte from `lowest` on */
    uint16_t child_count;
    uint8_t lowest;
};

struct rule_tree {
    struct rule_node *nodes; /* the root comes first */
    size_t node_count;
    size_t node_capacity;
    struct rule_set *sets;
    size_t set_count;
};

/* Sorts `prefixes`, and keeps no pointer into them. */
struct rule_tree rule_tree_build(struct rule_prefix *prefixes, size_t count);
void rule_tree_destroy(struct rule_tree *tree);

/* False if every text gives the same rules. */
static inline bool rule_tree_branches(const struct rule_tree *tree)
{
    return tree->node_count > 1;
}

static inline const struct rule_set *rule_tree_find(const struct rule_tree *tree, struct span text)
{
    const struct rule_node *node = tree->nodes;
    for (size_t i = 0; i < text.length; i++) {
        unsigned child = (unsigned)(uint8_t)text.start[i] - node->lowest;
        if (child >= node->child_count)
            break;
        node = &tree->nodes[node->children + child];
    }
    return &tree->sets[node->set];
}
