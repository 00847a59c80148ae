/* Listening sockets. */
#pragma once

#include "net/address.h"

/*
 * Opens non-blocking listeners on everything that `address` stands for, and appends them to the
 * heap array `*sockets`. Accepted TCP sockets inherit socket_set_tcp_options() from them. Logs the
 * cause and returns false on failure.
 */
bool listen_on(const struct address *address, int **sockets, size_t *count);

/*
 * Call it once the listeners are closed. Removes the socket file, unless another process now
 * listens on it.
 */
void listen_clean_up(const struct address *address);
