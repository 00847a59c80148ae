/* A connection, in plain text or through TLS. Results and errno are those of net/socket.h. */
#pragma once

#include "net/tls.h"

struct stream {
    int socket;      /* or -1 */
    struct tls *tls; /* or NULL */
};

#define STREAM_CLOSED ((struct stream){.socket = -1})

/*
 * event_add() for the socket's read event, which must outlive every later read. It then fires for
 * bytes that TLS has already taken off the socket too.
 */
static inline void stream_watch(const struct stream *stream, struct event *readable)
{
    event_add(readable, NULL);
    if (stream->tls)
        tls_watch(stream->tls, readable);
}

static inline ssize_t stream_read(const struct stream *stream, char *buffer, size_t capacity)
{
    return stream->tls ? tls_read(stream->tls, (struct iovec){buffer, capacity}, (struct iovec){0})
                       : socket_read(stream->socket, buffer, capacity);
}

/* Fills `first` before `second`. */
static inline ssize_t stream_read_two(const struct stream *stream, struct iovec first,
                                      struct iovec second)
{
    return stream->tls ? tls_read(stream->tls, first, second)
                       : socket_read_two(stream->socket, first, second);
}

/* Consumes from `out` just what the peer may come to read. The rest must be offered again. */
static inline bool stream_flush(const struct stream *stream, struct outbuf *out)
{
    return stream->tls ? tls_flush(stream->tls, out) : socket_flush(stream->socket, out);
}

/* The memory that it holds for bytes on their way. An idle stream has none. */
static inline size_t stream_footprint(const struct stream *stream)
{
    return stream->tls ? tls_footprint(stream->tls) : 0;
}

/* How many bytes have arrived and not been read. Through TLS it may be too high, but is not low. */
size_t stream_unread(const struct stream *stream);

/* What the errno of a failed call means. */
const char *stream_strerror(const struct stream *stream, int error);

/* Tells the peer that nothing more will be sent. */
void stream_finish_writing(const struct stream *stream);

/* Ends TLS, and gives up the socket to the caller. The stream is then closed. */
int stream_take_socket(struct stream *stream);

/* Does nothing to a stream that is closed. */
void stream_close(struct stream *stream);
