/* Non-blocking stream sockets. No call raises SIGPIPE, and failures leave their cause in errno. */
#pragma once

#include <sys/types.h>

#include "base/outbuf.h"
#include "net/address.h"
#include "net/peer.h"

enum { SOCKET_CLOSED = 0, SOCKET_FAILED = -1, SOCKET_WOULD_BLOCK = -2 };

void socket_set_option(int socket, int level, int option, int value);

/* Sends small writes at once, and keep-alives while idle. Accepted sockets inherit both. */
void socket_set_tcp_options(int socket);

/* Each returns a socket, or one of the negative results. A failed connection shows on first use. */
int socket_connect(const struct endpoint *endpoint);
int socket_accept(int listener);

/* For the log: HOST:PORT, or the process at the other end of a unix socket. */
void socket_name_peer(int socket, char name[PEER_NAME_SIZE]);

/* Returns how many bytes it read, or one of the results above. */
ssize_t socket_read(int socket, char *buffer, size_t capacity);

/* Like socket_read(), but leaves the bytes to be read again. */
ssize_t socket_peek(int socket, char *buffer, size_t capacity);

/* Like socket_read(), but fills `first` before `second`. */
ssize_t socket_read_two(int socket, struct iovec first, struct iovec second);

/* Returns how many bytes the socket took, or one of the negative results. */
ssize_t socket_write(int socket, const char *data, size_t length);

/* Writes and consumes as much of `out` as the socket takes. False on failure. */
bool socket_flush(int socket, struct outbuf *out);

/* How many bytes have arrived and not been read. */
size_t socket_unread(int socket);

/* How many bytes have been written and are still on the network, where they can be lost. */
size_t socket_in_transit(int socket);

/* Tells the peer that nothing more will be sent. */
void socket_finish_writing(int socket);

/* Closes the socket and drops what it has not sent yet. */
void socket_reset(int socket);
