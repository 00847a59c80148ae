/* The main thread of a proxy that runs alone, and what the members of a group share with it. */
#pragma once

#include <stdbool.h>

#include "arena.h"
#include "cluster/layout.h"

/* These two follow `setup`. */
void proxy_start(void);
void proxy_reload(void);

/* Stops it in good order, and fails the run if it leaves anything behind. */
void proxy_stop(void);

/* kill -9. It can be started again. */
void proxy_kill(void);

/* SERVER_NAME now resolves to that machine. */
void proxy_resolve_name(unsigned machine);

const struct layout *proxy_layout(void);

/* Whether it has no records of missed writes, no hand-over and no old snapshot in use. */
bool proxy_is_settled(void);

/* These are for the current process. */
struct config *proxy_parse(struct bytes file);
void proxy_limit_records(void);
void proxy_check_nothing_is_left(void);
