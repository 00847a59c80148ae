/* What is wrong now, in words. The status page and `mcring status` both show these. */
#pragma once

#include <jansson.h>

/* Takes the answer to GET /ring so far, and adds its `problems` and `notices`. */
void problems_add(json_t *ring);

/* "server a (ADDRESS), which ...", for an entry of `waiting_for`. The caller frees it. */
char *problems_phrase_wait(const json_t *wait);
