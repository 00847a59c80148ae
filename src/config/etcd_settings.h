/* The settings that make a proxy one of a group. */
#pragma once

#include "config/draft.h"

/* Adds the endpoint of an `etcd` line, as SCHEME://HOST[:PORT]. */
void etcd_settings_add_url(struct draft *draft, const char *text);

/* Checks them against each other, and reads the files that they name. */
void etcd_settings_validate(struct draft *draft);
