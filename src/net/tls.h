/* TLS on one non-blocking socket. Once the handshake is done, net/stream.h is the way to it. */
#pragma once

#include <event2/event.h>

#include "net/socket.h"
#include "net/tls_context.h"

struct tls;

/* Neither owns the socket. The server's certificate must be for `host`, a name or an IP address. */
struct tls *tls_accept(SSL_CTX *context, int socket);
struct tls *tls_connect(SSL_CTX *context, int socket, const char *host);
void tls_free(struct tls *tls);

enum tls_progress { TLS_DONE, TLS_WANTS_READ, TLS_WANTS_WRITE, TLS_FAILED };

/* After TLS_FAILED, errno is 0 if the peer has just closed the connection. */
enum tls_progress tls_shake_hands(struct tls *tls);

/* Why the last call failed, if it left EPROTO in errno. Any other errno speaks for itself. */
const char *tls_cause(const struct tls *tls);

/* Whether the peer has sent anything at all. */
bool tls_has_heard(const struct tls *tls);

/* Whether the handshake has failed because the peer's first byte was not TLS. */
bool tls_peer_is_plain(const struct tls *tls);

/* These are explained in net/stream.h. */
void tls_watch(struct tls *tls, struct event *readable);
ssize_t tls_read(struct tls *tls, struct iovec first, struct iovec second);
bool tls_flush(struct tls *tls, struct outbuf *out);
size_t tls_unread(const struct tls *tls);
size_t tls_footprint(const struct tls *tls);
void tls_finish_writing(struct tls *tls);
