/* The binary protocol's header, opcodes and statuses. */
#pragma once

#include <endian.h>

#include "protocol/command.h"

enum { MAGIC_REQUEST = 0x80, MAGIC_RESPONSE = 0x81 };

enum opcode {
    OP_GET = 0x00,
    OP_SET = 0x01,
    OP_ADD = 0x02,
    OP_REPLACE = 0x03,
    OP_DELETE = 0x04,
    OP_INCREMENT = 0x05,
    OP_DECREMENT = 0x06,
    OP_QUIT = 0x07,
    OP_FLUSH = 0x08,
    OP_GETQ = 0x09,
    OP_NOOP = 0x0a,
    OP_VERSION = 0x0b,
    OP_GETK = 0x0c,
    OP_GETKQ = 0x0d,
    OP_APPEND = 0x0e,
    OP_PREPEND = 0x0f,
    OP_STAT = 0x10,
    OP_SETQ = 0x11,
    OP_ADDQ = 0x12,
    OP_REPLACEQ = 0x13,
    OP_DELETEQ = 0x14,
    OP_INCREMENTQ = 0x15,
    OP_DECREMENTQ = 0x16,
    OP_QUITQ = 0x17,
    OP_FLUSHQ = 0x18,
    OP_APPENDQ = 0x19,
    OP_PREPENDQ = 0x1a,
    OP_TOUCH = 0x1c,
    OP_GAT = 0x1d,
    OP_GATQ = 0x1e,
    OP_SASL_LIST_MECHS = 0x20,
    OP_SASL_AUTH = 0x21,
    OP_SASL_STEP = 0x22,
    OP_GATK = 0x23,
    OP_GATKQ = 0x24,
};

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

/* What the body of a request may have. */
enum part { PART_NEVER, PART_OPTIONAL, PART_ALWAYS };

struct opcode_info {
    bool known;
    uint8_t verb; /* the text command that means the same, or VERB_COUNT */
    uint8_t extras_length;
    uint8_t key; /* enum part */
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
