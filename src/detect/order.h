/* Works out from the keys which server is which node, since users give addresses in any order. */
#pragma once

#include "detect/guess.h"

/* Makes each server the node that `ring` gives most of its keys. */
void order_match_nodes(struct guess *guess, const struct sample *sample, const struct ring *ring,
                       const uint32_t *positions);

/* Whether the distribution gives each server in turn one slot for each unit of its weight. */
static inline bool order_is_row(enum distribution distribution)
{
    return distribution == DISTRIBUTION_MODULA || distribution == DISTRIBUTION_MCROUTER_CRC32;
}

static inline bool order_ignores_names(enum distribution distribution)
{
    return order_is_row(distribution) || distribution == DISTRIBUTION_CH3 ||
           distribution == DISTRIBUTION_CH3_REPLICATED;
}

/* Sets the order, the weights and the hits, for a row of that many slots. */
void order_fit_row(struct guess *guess, const struct sample *sample, const uint32_t *positions,
                   uint32_t slot_count);
