#include "config/rule_tree.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

static int by_text(const void *left, const void *right)
{
    struct span a = ((const struct rule_prefix *)left)->text;
    struct span b = ((const struct rule_prefix *)right)->text;
    int order = memcmp(a.start, b.start, MIN(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

/* Returns the first. */
static uint32_t add_nodes(struct rule_tree *tree, size_t count, uint32_t set)
{
    size_t first = tree->node_count;
    tree->node_count += count;
    if (tree->node_count > tree->node_capacity) {
        tree->node_capacity = 2 * tree->node_count;
        tree->nodes = xreallocarray(tree->nodes, tree->node_capacity, sizeof *tree->nodes);
    }
    for (size_t i = first; i < tree->node_count; i++)
        tree->nodes[i] = (struct rule_node){.set = set};
    return (uint32_t)first;
}

static void add_rule(struct rule_set *set, unsigned rule)
{
    set->used |= UINT64_C(1) << rule / 64;
    set->words[rule / 64] |= UINT64_C(1) << rule % 64;
}

/* The prefixes from `next` up to `end` all lead to the node at `index` in `depth` bytes. */
static void grow(struct rule_tree *tree, uint32_t index, size_t depth,
                 const struct rule_prefix *next, const struct rule_prefix *end)
{
    struct rule_node node = tree->nodes[index];
    if (next < end && next->text.length == depth) {
        tree->sets[tree->set_count] = tree->sets[node.set];
        node.set = (uint32_t)tree->set_count++;
    }
    for (; next < end && next->text.length == depth; next++)
        add_rule(&tree->sets[node.set], next->rule);
    if (next < end) {
        node.lowest = (uint8_t)next->text.start[depth];
        node.child_count = (uint16_t)((uint8_t)end[-1].text.start[depth] - node.lowest + 1);
        node.children = add_nodes(tree, node.child_count, node.set);
    }
    tree->nodes[index] = node;
    while (next < end) {
        const struct rule_prefix *first = next;
        char byte = first->text.start[depth];
        while (next < end && next->text.start[depth] == byte)
            next++;
        grow(tree, node.children + (uint8_t)byte - node.lowest, depth + 1, first, next);
    }
}

struct rule_tree rule_tree_build(struct rule_prefix *prefixes, size_t count)
{
    qsort(prefixes, count, sizeof *prefixes, by_text);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        distinct += i == 0 || by_text(&prefixes[i - 1], &prefixes[i]) != 0;
    struct rule_tree tree = {.sets = xcalloc(distinct + 1, sizeof *tree.sets), .set_count = 1};
    grow(&tree, add_nodes(&tree, 1, 0), 0, prefixes, prefixes + count);
    return tree;
}

void rule_tree_destroy(struct rule_tree *tree)
{
    free(tree->nodes);
    free(tree->sets);
}
