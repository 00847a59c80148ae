/* Makes a pool's `access` from its TLS and login settings, and from the files that they name. */
#pragma once

#include "config/draft.h"
#include "protocol/codec.h"

/* For a pool of `config`. */
void pool_access_load(const struct config *config, struct pool_config *pool,
                      const struct section *section);

/* The settings as bytes to store, never none. They hold the files' paths, but not their text. */
void pool_access_encode(struct encoder *out, const struct pool_config *pool);

/* Reads the files as they are now. The caller releases `*access`. False after a reported error. */
bool pool_access_decode(struct span stored, struct source *source, struct access **access);
