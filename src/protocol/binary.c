#include "protocol/binary.h"

#include <assert.h>

static_assert(sizeof(struct header) == 24, "a header has no padding");

#define KEYED(name, extras, ...)                                                           \
    {                                                                                      \
        .known = true, .verb = VERB_##name, .extras_length = (extras), .key = PART_ALWAYS, \
        __VA_ARGS__                                                                        \
    }
#define KEYLESS(name, ...)                              \
    {                                                   \
        .known = true, .verb = VERB_##name, __VA_ARGS__ \
    }

const struct opcode_info opcodes[UINT8_MAX + 1] = {
    [OP_GET] = KEYED(GET, 0),
    [OP_GETQ] = KEYED(GET, 0, .quiet = true),
    [OP_GETK] = KEYED(GET, 0, .returns_key = true),
    [OP_GETKQ] = KEYED(GET, 0, .returns_key = true, .quiet = true),
    [OP_GAT] = KEYED(GAT, 4),
    [OP_GATQ] = KEYED(GAT, 4, .quiet = true),
    [OP_GATK] = KEYED(GAT, 4, .returns_key = true),
    [OP_GATKQ] = KEYED(GAT, 4, .returns_key = true, .quiet = true),
    [OP_TOUCH] = KEYED(TOUCH, 4),
    [OP_SET] = KEYED(SET, 8, .has_value = true),
    [OP_SETQ] = KEYED(SET, 8, .has_value = true, .quiet = true),
    [OP_ADD] = KEYED(ADD, 8, .has_value = true),
    [OP_ADDQ] = KEYED(ADD, 8, .has_value = true, .quiet = true),
    [OP_REPLACE] = KEYED(REPLACE, 8, .has_value = true),
    [OP_REPLACEQ] = KEYED(REPLACE, 8, .has_value = true, .quiet = true),
    [OP_APPEND] = KEYED(APPEND, 0, .has_value = true),
    [OP_APPENDQ] = KEYED(APPEND, 0, .has_value = true, .quiet = true),
    [OP_PREPEND] = KEYED(PREPEND, 0, .has_value = true),
    [OP_PREPENDQ] = KEYED(PREPEND, 0, .has_value = true, .quiet = true),
    [OP_DELETE] = KEYED(DELETE, 0),
    [OP_DELETEQ] = KEYED(DELETE, 0, .quiet = true),
    [OP_INCREMENT] = KEYED(INCR, 20),
    [OP_INCREMENTQ] = KEYED(INCR, 20, .quiet = true),
    [OP_DECREMENT] = KEYED(DECR, 20),
    [OP_DECREMENTQ] = KEYED(DECR, 20, .quiet = true),
    [OP_FLUSH] = KEYLESS(FLUSH_ALL, .extras_length = 4),
    [OP_FLUSHQ] = KEYLESS(FLUSH_ALL, .extras_length = 4, .quiet = true),
    [OP_NOOP] = KEYLESS(MN),
    [OP_VERSION] = KEYLESS(VERSION),
    [OP_STAT] = KEYLESS(STATS, .key = PART_OPTIONAL),
    [OP_QUIT] = KEYLESS(QUIT),
    [OP_QUITQ] = KEYLESS(QUIT, .quiet = true),
    [OP_SASL_LIST_MECHS] = KEYLESS(COUNT),
    [OP_SASL_AUTH] = KEYED(COUNT, 0, .has_value = true),
    [OP_SASL_STEP] = KEYED(COUNT, 0, .has_value = true),
};
