#include "net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH, BUFFER_SIZE = 17 << 10, PIECES_PER_RECORD = 16 };

struct tls {
    SSL *ssl;
    struct event *readable; /* or NULL */
    const char *cause;      /* static */
    size_t budget;          /* how much more the call under way may take from the socket */
    int socket;
    int socket_error;
    int error;     /* that has ended it, or 0 */
    bool heard;    /* the peer has sent a byte */
    bool is_plain; /* and no TLS record starts with it */
    bool at_end;   /* of the socket's input */
    bool backlog;  /* a read has something to give, though the socket may not be readable */
    bool writing;  /* OpenSSL holds a record that the socket has not taken whole */
    bool midway;   /* the last record did not end the output */
};

/*
 * OpenSSL reaches the socket through these. Unlike its own, they stop once the socket is empty,
 * without one more system call to prove it, and a peer that never pauses cannot hold the thread.
 */

static int bio_read(BIO *bio, char *buffer, int capacity)
{
    struct tls *tls = BIO_get_data(bio);
    ssize_t result =
        tls->budget > 0 ? socket_read(tls->socket, buffer, (size_t)capacity) : SOCKET_WOULD_BLOCK;
    tls->budget -= result == capacity ? MIN(tls->budget, (size_t)capacity) : tls->budget;
    BIO_clear_retry_flags(bio);
    /* OpenSSL would wait for five bytes, and a line of text may be shorter. */
    if (result > 0 && !tls->heard) {
        tls->heard = true;
        tls->is_plain = *buffer != SSL3_RT_HANDSHAKE && *buffer != SSL3_RT_ALERT;
        if (tls->is_plain)
            return -1;
    }
    if (result == SOCKET_WOULD_BLOCK)
        BIO_set_retry_read(bio);
    else if (result == SOCKET_FAILED)
        tls->socket_error = errno;
    else if (result == SOCKET_CLOSED)
        tls->at_end = true;
    return (int)MAX(result, -1);
}

static int bio_write(BIO *bio, const char *data, int length)
{
    struct tls *tls = BIO_get_data(bio);
    ssize_t result = socket_write(tls->socket, data, (size_t)length);
    BIO_clear_retry_flags(bio);
    if (result == SOCKET_WOULD_BLOCK)
        BIO_set_retry_write(bio);
    else if (result == SOCKET_FAILED)
        tls->socket_error = errno;
    return (int)MAX(result, -1);
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)number, (void)pointer;
    const struct tls *tls = BIO_get_data(bio);
    return command == BIO_CTRL_FLUSH || (command == BIO_CTRL_EOF && tls->at_end);
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = allocated(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "socket"));
    BIO_meth_set_read(bio_method, bio_read);
    BIO_meth_set_write(bio_method, bio_write);
    BIO_meth_set_ctrl(bio_method, bio_control);
}

static struct tls *tls_new(SSL_CTX *context, int socket)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_bio_method);
    struct tls *tls = xmalloc(sizeof *tls);
    *tls = (struct tls){.ssl = allocated(SSL_new(context)), .socket = socket};
    BIO *bio = allocated(BIO_new(bio_method));
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_read_ahead(tls->ssl, 1);
    return tls;
}

struct tls *tls_accept(SSL_CTX *context, int socket)
{
    struct tls *tls = tls_new(context, socket);
    SSL_set_accept_state(tls->ssl);
    return tls;
}

struct tls *tls_connect(SSL_CTX *context, int socket, const char *host)
{
    struct tls *tls = tls_new(context, socket);
    SSL_set_connect_state(tls->ssl);
    /* No certificate holds an IPv6 address's zone, or the dot that ends a full name. */
    size_t length = strcspn(host, "%");
    char *name = allocated(strndup(host, length - (length > 1 && host[length - 1] == '.')));
    X509_VERIFY_PARAM *rules = SSL_get0_param(tls->ssl);
    /* OpenSSL takes an empty name for none to check, and one that starts with a dot for many. */
    if (!X509_VERIFY_PARAM_set1_ip_asc(rules, name) &&
        !(*name && *name != '.' && X509_VERIFY_PARAM_set1_host(rules, name, 0) &&
          SSL_set_tlsext_host_name(tls->ssl, name))) {
        tls->error = EPROTO;
        tls->cause = "its name is none that a certificate can hold";
    }
    ERR_clear_error();
    free(name);
    return tls;
}

void tls_free(struct tls *tls)
{
    SSL_free(tls->ssl);
    free(tls);
}

/* Nothing is written after this. What a peer sent before it hung up can still be read. */
static void note_failure(struct tls *tls)
{
    long verdict = SSL_get_verify_result(tls->ssl);
    /* Later releases of OpenSSL queue the errno of a failed write, too. */
    bool blames_tls = ERR_peek_error() && !ERR_SYSTEM_ERROR(ERR_peek_error());
    tls->error = tls->socket_error && !blames_tls ? tls->socket_error : EPROTO;
    const char *reason = tls_take_error();
    tls->cause = verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict);
    errno = tls->error;
}

const char *tls_cause(const struct tls *tls)
{
    return tls->cause;
}

bool tls_has_heard(const struct tls *tls)
{
    return tls->heard;
}

bool tls_peer_is_plain(const struct tls *tls)
{
    return tls->is_plain;
}

enum tls_progress tls_shake_hands(struct tls *tls)
{
    errno = tls->error;
    if (tls->error)
        return TLS_FAILED;
    tls->budget = RECORD_SIZE;
    switch (SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl))) {
    case SSL_ERROR_NONE:
        tls->backlog = SSL_has_pending(tls->ssl);
        return TLS_DONE;
    case SSL_ERROR_WANT_READ:
        return TLS_WANTS_READ;
    case SSL_ERROR_WANT_WRITE:
        return TLS_WANTS_WRITE;
    case SSL_ERROR_ZERO_RETURN:
        note_failure(tls);
        errno = 0;
        return TLS_FAILED;
    default:
        note_failure(tls);
        return TLS_FAILED;
    }
}

static void announce_backlog(const struct tls *tls)
{
    if (tls->backlog && tls->readable)
        event_active(tls->readable, EV_READ, 0);
}

void tls_watch(struct tls *tls, struct event *readable)
{
    tls->readable = readable;
    announce_backlog(tls);
}

/* Adds what it reads to `*total`. Returns 1 if the piece is full, or else why it is not. */
static ssize_t fill(struct tls *tls, struct iovec piece, size_t *total)
{
    for (size_t filled = 0, count; filled < piece.iov_len; filled += count) {
        if (*total > 0 && tls->budget == 0 && !SSL_has_pending(tls->ssl))
            return SOCKET_WOULD_BLOCK;
        if (!SSL_read_ex(tls->ssl, (char *)piece.iov_base + filled, piece.iov_len - filled,
                         &count)) {
            int error = SSL_get_error(tls->ssl, 0);
            if (error == SSL_ERROR_WANT_READ)
                return SOCKET_WOULD_BLOCK;
            if (error == SSL_ERROR_ZERO_RETURN)
                return SOCKET_CLOSED;
            note_failure(tls);
            return SOCKET_FAILED;
        }
        *total += count;
    }
    return 1;
}

ssize_t tls_read(struct tls *tls, struct iovec first, struct iovec second)
{
    if (tls->error == EPROTO) {
        errno = EPROTO;
        return SOCKET_FAILED;
    }
    /* A backlog is read in the same pass of the loop, which would never end if it could grow. */
    tls->budget = tls->backlog ? 0 : first.iov_len + second.iov_len;
    size_t total = 0;
    ssize_t result = fill(tls, first, &total);
    if (result > 0)
        result = fill(tls, second, &total);
    if (total == 0) {
        tls->backlog = false;
        return result > 0 ? SOCKET_CLOSED : result; /* as recv() does, given no room */
    }
    /* An end that came behind these bytes is for the next read to report. */
    tls->backlog = result > 0 ? SSL_has_pending(tls->ssl) : result != SOCKET_WOULD_BLOCK;
    announce_backlog(tls);
    return (ssize_t)total;
}

/* The start of `out`, up to one record. Small pieces are copied together into `spare`. */
static struct iovec next_record(const struct outbuf *out, char spare[RECORD_SIZE])
{
    struct iovec pieces[PIECES_PER_RECORD];
    size_t count = outbuf_peek(out, pieces, PIECES_PER_RECORD);
    if (count == 1 || (count > 1 && pieces->iov_len >= RECORD_SIZE))
        return (struct iovec){pieces->iov_base, MIN(pieces->iov_len, RECORD_SIZE)};
    size_t length = 0;
    for (size_t i = 0; i < count && length < RECORD_SIZE; i++) {
        size_t part = MIN(pieces[i].iov_len, RECORD_SIZE - length);
        memcpy(spare + length, pieces[i].iov_base, part);
        length += part;
    }
    return (struct iovec){spare, length};
}

/*
 * memcached 1.6.18 may read only part of a record that begins inside a command. It then waits for
 * the socket, though OpenSSL holds the rest. A last record of one byte keeps the socket readable
 * until it has read all the others.
 */
static bool must_spare_last_byte(const struct tls *tls, const struct outbuf *out, size_t length)
{
    return tls->midway && length == out->length && length > 1 && !SSL_is_server(tls->ssl);
}

/* Bytes stay in `out` until their record has gone whole, so a second try starts with the same. */
bool tls_flush(struct tls *tls, struct outbuf *out)
{
    tls->budget = 0;
    while (out->length > 0 && !tls->error) {
        char spare[RECORD_SIZE];
        struct iovec record = next_record(out, spare);
        record.iov_len -= must_spare_last_byte(tls, out, record.iov_len);
        size_t written;
        tls->writing = !SSL_write_ex(tls->ssl, record.iov_base, record.iov_len, &written);
        if (!tls->writing) {
            outbuf_consume(out, written);
            tls->midway = out->length > 0;
        } else if (SSL_get_error(tls->ssl, 0) == SSL_ERROR_WANT_WRITE) {
            return true;
        } else {
            note_failure(tls);
        }
    }
    errno = tls->error;
    return !tls->error;
}

size_t tls_unread(const struct tls *tls)
{
    size_t on_socket = socket_unread(tls->socket);
    if (on_socket == 0 && !tls->backlog)
        return 0;
    return on_socket + (SSL_has_pending(tls->ssl) ? BUFFER_SIZE : 0);
}

size_t tls_footprint(const struct tls *tls)
{
    return (size_t)(SSL_has_pending(tls->ssl) + tls->writing) * BUFFER_SIZE;
}

void tls_finish_writing(struct tls *tls)
{
    if (tls->error || tls->writing || !SSL_is_init_finished(tls->ssl) ||
        SSL_get_shutdown(tls->ssl) & SSL_SENT_SHUTDOWN)
        return;
    if (SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
}
