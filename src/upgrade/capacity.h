/* Whether the process's limits leave room for an upgrade. */
#pragma once

#include <stddef.h>

/* What a program serves. */
struct load {
    size_t clients;
    size_t servers;
    unsigned workers;
};

/* The bytes that the process may still take: by its own limits, its cgroups' and the machine's. */
size_t capacity_free_memory(void);

/* These two return what is lacking, for the caller to free; or NULL. */

/* For `bytes` more than the process has now. */
char *capacity_check_memory(size_t bytes);

/* For a program that is to serve `next`. It passes if that needs no more than `running`. */
char *capacity_check_descriptors(struct load running, struct load next);
