/* The proxy's main thread: all that the simulator knows of the code under test is in proxy.c. */
#pragma once

#include <stdbool.h>

/* These two follow `setup`. */
void proxy_start(void);
void proxy_reload(void);

/* Stops it in good order, and fails the run if it leaves anything behind. */
void proxy_stop(void);

/* kill -9. It can be started again. */
void proxy_kill(void);

/* SERVER_NAME now resolves to that machine. */
void proxy_resolve_name(unsigned machine);

/* A bit for each server that should hold the key. */
unsigned proxy_homes_of(const char *key);

/* Whether it has no records of missed writes, no hand-over and no old snapshot in use. */
bool proxy_is_settled(void);
