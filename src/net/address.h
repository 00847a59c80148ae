/* Addresses as people write them, and the socket addresses they stand for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

enum { DEFAULT_PORT = 11211, HOST_MAX = 256, ADDRESS_TEXT_MAX = HOST_MAX + 8 };

struct address {
    char host[HOST_MAX];         /* as written, without brackets; or a unix socket's path */
    uint16_t port;               /* 0 for a unix socket */
    char text[ADDRESS_TEXT_MAX]; /* HOST:PORT, [V6]:PORT or the path */
};

struct endpoint {
    struct sockaddr_storage storage;
    socklen_t length;
};

static inline bool endpoint_equals(const struct endpoint *a, const struct endpoint *b)
{
    return a->length == b->length && memcmp(&a->storage, &b->storage, a->length) == 0;
}

bool endpoint_is_loopback(const struct endpoint *endpoint);

/* Returns NULL, or a static sentence that says what is wrong with `text`. */
const char *address_parse(struct address *address, const char *text);

/* Fills `endpoint` for an IP literal or a path. Returns false for a name, which needs DNS. */
bool address_to_endpoint(const struct address *address, struct endpoint *endpoint);

/*
 * Finds all that `address` stands for, as an array that the caller frees. Returns NULL, or a static
 * phrase that says why there is nothing. A name blocks on the system's resolver.
 */
const char *address_resolve(const struct address *address, struct endpoint **endpoints,
                            size_t *count);

void address_from_endpoint(struct address *address, const struct endpoint *endpoint);

/* A hash of an address's text that is never 0. The second gives the same for its endpoint. */
uint32_t address_id(const char *text);
uint32_t endpoint_id(const struct endpoint *endpoint);
