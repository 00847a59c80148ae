/* The address or process at the other end of a connection, in a form that outlasts the socket. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum { PEER_NAME_SIZE = 80 };

enum peer_kind { PEER_UNKNOWN, PEER_IP, PEER_PROCESS };

struct peer {
    union {
        struct in6_addr host; /* an IPv4 address is mapped */
        struct {
            uint32_t process;
            uint32_t user;
        };
    };
    uint16_t port;
    uint8_t kind;
};

/* It can be a call's argument: `peer_name(peer).text` lasts until the end of that statement. */
struct peer_text {
    char text[PEER_NAME_SIZE];
};

/* PEER_UNKNOWN if the connection has been reset. */
struct peer peer_of(int socket);

/* This end of the connection. PEER_UNKNOWN on a unix socket. */
struct peer peer_local(int socket);

/* `family` is AF_INET or AF_INET6, and `host` is in network order. */
struct peer peer_from_ip(int family, const void *host, uint16_t port);

/* For PEER_IP: the address without its port. */
struct peer_text peer_host(const struct peer *peer);

/* One word: HOST:PORT, HOST for port 0, or pid:N on a unix socket. */
struct peer_text peer_address(const struct peer *peer);

/* For the log: HOST:PORT, or the process and its user. */
struct peer_text peer_name(const struct peer *peer);

/* Reads what peer_address() writes, or an IP address alone, which stands for all of its ports. */
bool peer_parse(struct peer *pattern, const char *text);
bool peer_matches(const struct peer *peer, const struct peer *pattern);
