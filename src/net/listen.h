/* Listening sockets. */
#pragma once

#include <stddef.h>

#include "net/address.h"

enum { LISTEN_MODE_UNSET = -1 };

/*
 * Opens a non-blocking listener, or returns -1 with errno set. `mode` is for a unix socket's file.
 * Accepted TCP sockets inherit socket_set_tcp_options() from it.
 *
 * `leaving` are listeners of this process that are about to close. The new one may overlap them, as
 * 0.0.0.0:P does 127.0.0.1:P.
 */
int listen_open(const struct endpoint *endpoint, int mode, const int *leaving,
                size_t leaving_count);

/* What listen_open()'s errno means. */
const char *listen_strerror(int error);

/* For a unix socket. LISTEN_MODE_UNSET gives what the umask does. False, with errno, on failure. */
bool listen_set_mode(const struct endpoint *endpoint, int mode);

/*
 * Call it once the listener is closed. Removes the socket file, unless another socket now listens
 * on it.
 */
void listen_clean_up(const struct endpoint *endpoint);
