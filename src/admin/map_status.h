/* What the admin port says of the maps: the change under way, and what holds it up. */
#pragma once

#include <jansson.h>

#include "admin/daemon_status.h"
#include "admin/exposition.h"

/* A new array with, for each pool of the layout, the fields that /ring takes from its map. */
json_t *map_status_describe(const struct daemon_status *status);

/* For an upgrade. The text is for the caller to free. */
char *map_status_save(const struct daemon_status *status);
void map_status_restore(const char *text);

void map_status_add_metrics(struct exposition *out, const struct daemon_status *status);

/* Warns once, when another proxy keeps this one's file from becoming the map. */
void map_status_log_difference(const struct snapshot *snapshot);
