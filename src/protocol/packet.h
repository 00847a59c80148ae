/*
 * From a binary request to the command that a server gets for it:
 *
 *   get, gat                   gets, gats      or mg, for a key that needs base64
 *   set, add, append, ...      ms              which, unlike `set`, returns the new token
 *   increment, decrement       ma
 *   touch                      mg
 *   delete                     delete          or md, with a token or for a key that needs base64
 *
 * classic.h has the forms for servers without meta commands.
 */
#pragma once

#include "protocol/binary.h"
#include "protocol/parsed.h"

enum { PACKET_BODY_LIMIT = 1 << 30 };

enum packet_result {
    PACKET_INCOMPLETE, /* the header, the extras or the key have yet to arrive */
    PACKET_COMMAND,
    PACKET_UNKNOWN,   /* refused, and its value_length is to be skipped */
    PACKET_MALFORMED, /* refused, and nothing after it can be trusted */
    PACKET_FOREIGN,   /* it has no magic byte, so not even a refusal would be understood */
};

/* It points into the input and into itself, so it must not be copied. */
struct packet {
    struct parsed parsed;
    struct envelope envelope;
    struct span key; /* as the client wrote it */
    size_t length;   /* up to the value */
    uint32_t value_length;
    bool folded; /* the command's key is: see longkey.h */
};

/* `input` is not empty. A refusal needs no more than the header. */
enum packet_result packet_parse(struct packet *packet, struct span input);
