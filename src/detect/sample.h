/* Some of the keys on each server of a pool. Taking them writes nothing there. */
#pragma once

#include "config/config.h"

struct sampled_key {
    char *text;
    size_t length;
    size_t server; /* its index in the pool */
};

struct sampled_server {
    struct address ip;
    size_t key_count;
};

struct sample {
    const struct pool_config *pool;
    struct sampled_server *servers; /* one for each of the pool's */
    struct sampled_key *keys; /* from each server in turn, so the first few are a sample too */
    size_t count;
};

/*
 * For a thread without a loop. Borrows `pool`. Returns false if any server could not be listed, and
 * has then said why on standard error. Either way, the sample is to be freed.
 */
bool sample_take(struct sample *sample, const struct pool_config *pool);
void sample_free(struct sample *sample);
