/*
 * A pool's TLS and login settings, in a form that can be stored. They name the files that an access
 * is made from, and hold nothing that is in those.
 */
#pragma once

#include "config/config.h"
#include "config/report.h"
#include "protocol/codec.h"

/* Adds some bytes even for plain text without a login. */
void access_settings_encode(struct encoder *out, const struct pool_config *pool);

/* Reads the files as they are now. The caller releases `*access`. False after a reported error. */
bool access_settings_load(struct span stored, struct source *source, struct access **access);
