#include "dns/cluster_reply.h"

#include <stdlib.h>

#include "backend/dial.h"
#include "base/alloc.h"

#define MALFORMED "its answer is malformed"

enum { LINE_HEADER, LINE_VERSION, LINE_SERVERS };

static bool read_address(struct address *address, const char *host, const char *port)
{
    char *text = xasprintf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    bool is_valid = !address_parse(address, text) && address->port;
    free(text);
    return is_valid;
}

static bool read_server(struct listed_server *server, struct span word)
{
    char *text = allocated(strndup(word.start, word.length));
    char *port = text;
    const char *host = strsep(&port, "|");
    const char *ip = strsep(&port, "|");
    struct address literal;
    *server = (struct listed_server){0};
    bool is_valid = port && read_address(&server->address, *host ? host : ip, port) &&
                    (!*ip || (read_address(&literal, ip, port) &&
                              address_to_endpoint(&literal, &server->endpoint)));
    free(text);
    return is_valid;
}

static const char *take_servers(struct cluster_reply *reply, struct span line)
{
    for (struct span word; (word = span_next_word(&line)).length > 0;) {
        reply->servers = xreallocarray(reply->servers, reply->count + 1, sizeof *reply->servers);
        if (!read_server(&reply->servers[reply->count++], word))
            return MALFORMED;
    }
    return NULL;
}

/* The length is not checked: END shows as well that nothing is missing. */
static const char *take_header(struct span line)
{
    if (span_starts_with(line, "CONFIG cluster "))
        return NULL;
    if (span_starts_with(line, DIAL_UNAUTHENTICATED))
        return DIAL_NEEDS_LOGIN;
    return memmem(line.start, line.length, "ERROR", strlen("ERROR"))
               ? "it refuses `config get cluster': check that it is the configuration endpoint"
               : MALFORMED;
}

bool cluster_reply_take(struct cluster_reply *reply, struct span line)
{
    if (line.length == 0)
        return false;
    if (span_is(line, "END")) {
        reply->fault = reply->count ? NULL : "its answer is empty";
        return true;
    }
    switch (reply->lines++) {
    case LINE_HEADER:
        reply->fault = take_header(line);
        break;
    case LINE_VERSION:
        reply->fault = text_to_u64(line, &reply->version) ? NULL : MALFORMED;
        break;
    case LINE_SERVERS:
        reply->fault = take_servers(reply, line);
        break;
    default:
        reply->fault = MALFORMED;
    }
    return reply->fault != NULL;
}
