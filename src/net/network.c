#include "net/network.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { V6_BITS = 128, V4_BITS = 32 };

struct network network_of(const struct peer *peer)
{
    struct network network = {0};
    if (peer->kind != PEER_IP)
        return network;
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&peer->host);
    char *out = network.bits;
    *out++ = is_v4 ? '4' : '6';
    for (int bit = is_v4 ? V6_BITS - V4_BITS : 0; bit < V6_BITS; bit++)
        *out++ = peer->host.s6_addr[bit / 8] & 0x80 >> bit % 8 ? '1' : '0';
    return network;
}

const char *network_parse(struct network *network, const char *text)
{
    if (strpbrk(text, ", \t"))
        return "is more than one word: give each address a line of its own";
    char address[PEER_NAME_SIZE];
    const char *slash = strchrnul(text, '/');
    snprintf(address, sizeof address, "%.*s", (int)(slash - text), text);
    struct peer peer;
    if (!peer_parse(&peer, address) || peer.kind != PEER_IP)
        return "is not an IP address or a network, such as 10.1.0.0/16";
    if (peer.port)
        return "has a port: write the address alone";
    *network = network_of(&peer);
    if (!*slash)
        return NULL;

    char *bits = network->bits + 1;
    size_t digits = strspn(slash + 1, "0123456789");
    unsigned long length = strtoul(slash + 1, NULL, 10);
    if (digits == 0 || slash[1 + digits] || length > strlen(bits))
        return "needs a length after the /, of up to 32 for IPv4 or 128 for IPv6";
    if (strchr(bits + length, '1'))
        return "has bits set beyond its length: write the network's first address, or no length";
    bits[length] = '\0';
    return NULL;
}
