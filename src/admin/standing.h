/* What the routes and the metrics say of this proxy's standing in a group. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"
#include "cluster/snapshot.h"

/* A new reference to the group's status, from memory; or to null outside a group. */
json_t *standing_describe(void);

/* Adds nothing outside a group. */
void standing_add_metrics(struct exposition *out);

/* Whether the members are learning the next placement, and still route by the old one. */
bool standing_is_learning(void);

/* Whether the server is in a placement that is being learnt. */
bool standing_is_next(const struct server *server);
