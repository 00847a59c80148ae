/* What the admin port says of this proxy's group. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"

/* A new reference; to null outside a group. */
json_t *group_status_describe(void);

/* Adds nothing outside a group. */
void group_status_add_metrics(struct exposition *out);
