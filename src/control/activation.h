/*
 * Listening sockets that systemd has opened for the proxy. systemd keeps them open, so their
 * addresses can never be bound here, and they are held until the process ends.
 */
#pragma once

#include "net/address.h"

/* Only activation.c writes it. */
extern struct activated {
    struct activated_socket {
        struct endpoint endpoint;
        int socket;
    } * list;
    size_t count;
} activated;

/* Takes those that LISTEN_FDS announces. Logs the cause and returns false if one is unfit. */
bool activation_start(void);

/* Takes over one that has come through an upgrade. */
void activation_add(int socket);

/* The socket on `endpoint`, which the caller must not close, or -1. */
int activation_find(const struct endpoint *endpoint);
