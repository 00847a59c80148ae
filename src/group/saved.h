/* The last agreement, in state_dir, for a start while etcd is away. */
#pragma once

#include "group/agreement.h"

/* Logs a failure, and then leaves no earlier agreement behind. */
void saved_store(const char *folder, const char *group, const struct agreement *agreement);

/* False if there is none for this group. Logs why if there is one that cannot be read. */
bool saved_load(const char *folder, const char *group, struct agreement *agreement);
