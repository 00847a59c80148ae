#include "net/stream.h"

#include <errno.h>
#include <unistd.h>

size_t stream_unread(const struct stream *stream)
{
    return stream->tls ? tls_unread(stream->tls) : socket_unread(stream->socket);
}

const char *stream_strerror(const struct stream *stream, int error)
{
    const char *cause = stream->tls && error == EPROTO ? tls_cause(stream->tls) : NULL;
    return cause ? cause : strerror(error);
}

void stream_finish_writing(const struct stream *stream)
{
    if (stream->tls)
        tls_finish_writing(stream->tls);
    socket_finish_writing(stream->socket);
}

int stream_take_socket(struct stream *stream)
{
    int socket = stream->socket;
    if (stream->tls) {
        tls_finish_writing(stream->tls);
        tls_free(stream->tls);
    }
    *stream = STREAM_CLOSED;
    return socket;
}

void stream_close(struct stream *stream)
{
    if (stream->socket >= 0)
        close(stream_take_socket(stream));
}
