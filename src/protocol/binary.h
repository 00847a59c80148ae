/* The binary protocol's header, opcodes and statuses. */
#pragma once

#include <endian.h>

#include "protocol/command.h"

enum { MAGIC_REQUEST = 0x80, MAGIC_RESPONSE = 0x81 };

/* X(name, number, info). KEYED(verb, extras_length, ...) and KEYLESS(verb, ...) make the info. */
#define OPCODE_TABLE(X)                                                    \
    X(GET, 0x00, KEYED(GET, 0))                                            \
    X(GETQ, 0x09, KEYED(GET, 0, .quiet = true))                            \
    X(GETK, 0x0c, KEYED(GET, 0, .returns_key = true))                      \
    X(GETKQ, 0x0d, KEYED(GET, 0, .returns_key = true, .quiet = true))      \
    X(GAT, 0x1d, KEYED(GAT, 4))                                            \
    X(GATQ, 0x1e, KEYED(GAT, 4, .quiet = true))                            \
    X(GATK, 0x23, KEYED(GAT, 4, .returns_key = true))                      \
    X(GATKQ, 0x24, KEYED(GAT, 4, .returns_key = true, .quiet = true))      \
    X(TOUCH, 0x1c, KEYED(TOUCH, 4))                                        \
    X(SET, 0x01, KEYED(SET, 8, .has_value = true))                         \
    X(SETQ, 0x11, KEYED(SET, 8, .has_value = true, .quiet = true))         \
    X(ADD, 0x02, KEYED(ADD, 8, .has_value = true))                         \
    X(ADDQ, 0x12, KEYED(ADD, 8, .has_value = true, .quiet = true))         \
    X(REPLACE, 0x03, KEYED(REPLACE, 8, .has_value = true))                 \
    X(REPLACEQ, 0x13, KEYED(REPLACE, 8, .has_value = true, .quiet = true)) \
    X(APPEND, 0x0e, KEYED(APPEND, 0, .has_value = true))                   \
    X(APPENDQ, 0x19, KEYED(APPEND, 0, .has_value = true, .quiet = true))   \
    X(PREPEND, 0x0f, KEYED(PREPEND, 0, .has_value = true))                 \
    X(PREPENDQ, 0x1a, KEYED(PREPEND, 0, .has_value = true, .quiet = true)) \
    X(DELETE, 0x04, KEYED(DELETE, 0))                                      \
    X(DELETEQ, 0x14, KEYED(DELETE, 0, .quiet = true))                      \
    X(INCREMENT, 0x05, KEYED(INCR, 20))                                    \
    X(INCREMENTQ, 0x15, KEYED(INCR, 20, .quiet = true))                    \
    X(DECREMENT, 0x06, KEYED(DECR, 20))                                    \
    X(DECREMENTQ, 0x16, KEYED(DECR, 20, .quiet = true))                    \
    X(FLUSH, 0x08, KEYLESS(FLUSH_ALL, .extras_length = 4))                 \
    X(FLUSHQ, 0x18, KEYLESS(FLUSH_ALL, .extras_length = 4, .quiet = true)) \
    X(NOOP, 0x0a, KEYLESS(MN))                                             \
    X(VERSION, 0x0b, KEYLESS(VERSION))                                     \
    X(STAT, 0x10, KEYLESS(STATS, .key = KEY_OPTIONAL))                     \
    X(QUIT, 0x07, KEYLESS(QUIT))                                           \
    X(QUITQ, 0x17, KEYLESS(QUIT, .quiet = true))                           \
    X(SASL_LIST_MECHS, 0x20, KEYLESS(COUNT))                               \
    X(SASL_AUTH, 0x21, KEYED(COUNT, 0, .has_value = true))                 \
    X(SASL_STEP, 0x22, KEYED(COUNT, 0, .has_value = true))

#define AS_OPCODE(name, number, ...) OP_##name = (number),

enum opcode { OPCODE_TABLE(AS_OPCODE) };

enum status {
    STATUS_SUCCESS = 0x00,
    STATUS_NOT_FOUND = 0x01,
    STATUS_EXISTS = 0x02,
    STATUS_TOO_LARGE = 0x03,
    STATUS_INVALID = 0x04,
    STATUS_NOT_STORED = 0x05,
    STATUS_NOT_A_NUMBER = 0x06,
    STATUS_AUTH_ERROR = 0x20,
    STATUS_UNKNOWN_COMMAND = 0x81,
    STATUS_OUT_OF_MEMORY = 0x82,
    STATUS_NOT_SUPPORTED = 0x83,
    STATUS_INTERNAL_ERROR = 0x84,
    STATUS_TEMPORARY_FAILURE = 0x86,
};

/* As on the wire, where numbers are big-endian. A body is extras, key and value, in that order. */
struct header {
    uint8_t magic;
    uint8_t opcode;
    uint16_t key_length;
    uint8_t extras_length;
    uint8_t data_type;
    uint16_t status;
    uint32_t body_length;
    uint32_t opaque;
    uint64_t cas;
};

/* Whether a request has a key. */
enum key_rule { KEY_NEVER, KEY_OPTIONAL, KEY_ALWAYS };

struct opcode_info {
    bool known;
    uint8_t verb; /* the text command that means the same, or VERB_COUNT */
    uint8_t extras_length;
    uint8_t key; /* enum key_rule */
    bool has_value;
    bool quiet; /* a miss of a get, and the success of anything else, get no response */
    bool returns_key;
};

extern const struct opcode_info opcodes[UINT8_MAX + 1];

/* What a response needs of its request, besides the command. */
struct envelope {
    uint32_t opaque;
    uint8_t opcode;
    uint8_t status; /* of a refusal; else the reply decides */
};
