/*
 * Listening sockets that systemd has opened for the proxy. systemd keeps them open, so their
 * addresses can never be bound here, and they are held until the process ends.
 */
#pragma once

#include "net/address.h"

/* Takes those that LISTEN_FDS announces. Logs the cause and returns false if one is unfit. */
bool activation_start(void);
void activation_stop(void);

/* Takes over one more. */
void activation_add(int socket);

/* The socket on `endpoint`, which stays theirs, or -1. */
int activation_find(const struct endpoint *endpoint);

struct activated {
    struct endpoint endpoint;
    int socket;
};

const struct activated *activation_list(size_t *count);
