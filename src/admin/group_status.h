/* What the routes and the metrics say of this proxy's status in a group. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"

/* A new reference to the group's status, from memory; or to null outside a group. */
json_t *group_status_describe(void);

/* Adds nothing outside a group. */
void group_status_add_metrics(struct exposition *out);
