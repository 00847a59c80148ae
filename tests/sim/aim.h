/* Waits for the moment at which a server gets a certain kind of command. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum command_kind {
    KIND_MAP_LOOK = 1 << 0,
    KIND_MAP_FETCH = 1 << 1,
    KIND_MAP_STORE = 1 << 2,
    KIND_MAP_ADD = 1 << 3,
    KIND_LIST_READ = 1 << 4,
    KIND_LIST_WRITE = 1 << 5,
    KIND_LISTING = 1 << 6,
    KIND_TOKEN_DELETE = 1 << 7,
    KIND_FLUSH = 1 << 8,
    KIND_LOCK = 1 << 9,
    KIND_LOOK = 1 << 10,
    KIND_FETCH = 1 << 11,
    KIND_COPY = 1 << 12,
    KIND_DELETE = 1 << 13,
    KIND_WRITE = 1 << 14,
    KIND_ALIAS_CHECK = 1 << 15,
};

/* A connection on which a server is about to run a command. */
struct moment {
    unsigned process;
    unsigned thread; /* see thread_number() */
    unsigned server;
    const char *input; /* that command, and all that has been sent after it */
    size_t length;
};

/* Returns how long the command must wait, or 0. */
typedef uint64_t moment_handler(const struct moment *moment);

/*
 * Lets `skipped` commands of those kinds pass, and calls the handler for the next. 0 aims at none.
 */
void aim_for(unsigned kinds, unsigned skipped, moment_handler *handler);

/* Call before each command. Returns as the handler does. */
uint64_t aim_check(struct moment moment);

/* Whether some command on the connection can change an item that it has not seen. */
bool moment_has_blind_write(const struct moment *moment);
