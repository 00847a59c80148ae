/* What share of the keys moves between two layouts, and from where to where. */
#pragma once

#include <jansson.h>

#include "cluster/layout.h"

struct plan;

/* The plan keeps no pointer to the layouts. */
struct plan *plan_compute(const struct layout *before, const struct layout *after);
void plan_free(struct plan *plan);

/* A new reference to what `mcring plan --json` prints. */
json_t *plan_to_json(const struct plan *plan);

/* For the log: the servers added, removed and changed, and the share moved. The caller frees it. */
char *plan_summary(const struct plan *plan);
