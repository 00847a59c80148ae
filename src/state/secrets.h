/*
 * Every hash_key that the process has routed by. An earlier placement may need one that the file no
 * longer has, and stored placements hold only its digest. Main thread.
 */
#pragma once

#include "config/config.h"

struct secret_key {
    uint8_t bytes[HASH_SECRET_SIZE];
};

void secrets_remember(const uint8_t bytes[HASH_SECRET_SIZE]);

/* Those of each pool. `config` may be NULL. */
void secrets_remember_all(const struct config *config);

const struct secret_key *secrets_list(size_t *count);
