/* What befalls the proxies. One of them serves at all times, or is about to. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns once they take clients. */
void proxies_start(void);

/*
 * Gives the file of `setup` to one of them at once, and mostly to the others, each in its own time.
 */
void proxies_reload(void);

/* Starts, stops or kills that one. */
void proxies_come_or_go(unsigned process);

/* `threads` is as for threads_freeze(). */
void proxies_freeze(unsigned process, unsigned threads, uint64_t duration);

bool proxies_is_frozen(unsigned process);

/* Gives them all the file of `setup`. Fails the run unless they then come to rest on it. */
void proxies_await_rest(void);

/* Stops them in good order. */
void proxies_stop(void);

/* It reloads the file that it has, by force. */
void proxies_force(unsigned process);
