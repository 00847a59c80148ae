#include "protocol/proxy_header.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/param.h>

#define TEXT_SIGNATURE "PROXY "
#define BINARY_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"

enum { TEXT_MAX = 107, TEXT_WORDS = 6 };
enum { COMMAND_LOCAL = 0x20, COMMAND_PROXY = 0x21 }; /* with the version */
enum { FAMILY_INET = 1, FAMILY_INET6, FAMILY_UNIX };
enum { TRANSPORT_STREAM = 1, TRANSPORT_DATAGRAM };

struct preamble {
    char signature[sizeof BINARY_SIGNATURE - 1];
    uint8_t command;
    uint8_t protocol; /* the family, then the transport */
    uint16_t length;  /* of the addresses and the extensions */
};

static struct proxy_header refuse(const char *problem)
{
    return (struct proxy_header){.problem = problem};
}

static bool read_peer(struct peer *peer, int family, const char *host, const char *port)
{
    struct in6_addr bytes;
    size_t digits = strspn(port, "0123456789");
    unsigned long number = strtoul(port, NULL, 10);
    if (digits == 0 || port[digits] || (digits > 1 && *port == '0') || number > UINT16_MAX ||
        inet_pton(family, host, &bytes) != 1)
        return false;
    *peer = peer_from_ip(family, &bytes, (uint16_t)number);
    return true;
}

/* PROXY TCP4 SOURCE DESTINATION SOURCE_PORT DESTINATION_PORT */
static struct proxy_header parse_text(struct span input)
{
    const char *end = memmem(input.start, MIN(input.length, TEXT_MAX), "\r\n", 2);
    if (!end)
        return refuse(input.length < TEXT_MAX ? NULL : "has no CRLF within 107 bytes");
    size_t length = (size_t)(end - input.start);
    struct proxy_header header = {.length = length + 2};
    char line[TEXT_MAX] = {0};
    char *rest = memcpy(line, input.start, length);
    bool has_nul = strlen(line) < length;
    char *words[TEXT_WORDS];
    for (size_t i = 0; i < TEXT_WORDS; i++)
        words[i] = strsep(&rest, " ");

    if (strcmp(words[1], "UNKNOWN") == 0)
        return header;
    int family = strcmp(words[1], "TCP4") == 0 ? AF_INET : AF_INET6;
    if (family == AF_INET6 && strcmp(words[1], "TCP6") != 0)
        return refuse("names an unknown protocol");
    if (has_nul || rest || !words[TEXT_WORDS - 1] ||
        !read_peer(&header.origin.source, family, words[2], words[4]) ||
        !read_peer(&header.origin.destination, family, words[3], words[5]))
        return refuse("does not hold two addresses and two ports");
    return header;
}

static struct proxy_header parse_binary(struct span input)
{
    struct preamble preamble;
    if (input.length < sizeof preamble)
        return (struct proxy_header){0};
    memcpy(&preamble, input.start, sizeof preamble);
    struct proxy_header header = {.length = sizeof preamble + ntohs(preamble.length)};
    if (preamble.command != COMMAND_LOCAL && preamble.command != COMMAND_PROXY)
        return refuse("has an unknown version or command");
    if (header.length > PROXY_HEADER_MAX)
        return refuse("is over 4096 bytes long");
    if (input.length < header.length)
        return (struct proxy_header){0};
    if (preamble.command == COMMAND_LOCAL)
        return header;

    unsigned family = preamble.protocol >> 4, transport = preamble.protocol & 0xf;
    if (family > FAMILY_UNIX || transport > TRANSPORT_DATAGRAM)
        return refuse("names an unknown protocol");
    if (transport != TRANSPORT_STREAM || (family != FAMILY_INET && family != FAMILY_INET6))
        return header;

    int system_family = family == FAMILY_INET ? AF_INET : AF_INET6;
    size_t size = family == FAMILY_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    const char *hosts = input.start + sizeof preamble;
    uint16_t ports[2];
    if (ntohs(preamble.length) < 2 * size + sizeof ports)
        return refuse("does not hold two addresses and two ports");
    memcpy(ports, hosts + 2 * size, sizeof ports);
    header.origin = (struct origin){peer_from_ip(system_family, hosts, ntohs(ports[0])),
                                    peer_from_ip(system_family, hosts + size, ntohs(ports[1]))};
    return header;
}

static bool agrees_so_far(struct span input, const char *signature, size_t length)
{
    return memcmp(input.start, signature, MIN(input.length, length)) == 0;
}

struct proxy_header proxy_header_parse(struct span input)
{
    if (agrees_so_far(input, TEXT_SIGNATURE, sizeof TEXT_SIGNATURE - 1))
        return parse_text(input);
    if (agrees_so_far(input, BINARY_SIGNATURE, sizeof BINARY_SIGNATURE - 1))
        return parse_binary(input);
    return refuse("is missing");
}
