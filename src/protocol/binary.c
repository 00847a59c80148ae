#include "protocol/binary.h"

#include <assert.h>

static_assert(sizeof(struct header) == 24, "a header has no padding");

#define KEYED(name, extras, ...)                                                          \
    {                                                                                     \
        .known = true, .verb = VERB_##name, .extras_length = (extras), .key = KEY_ALWAYS, \
        __VA_ARGS__                                                                       \
    }
#define KEYLESS(name, ...)                              \
    {                                                   \
        .known = true, .verb = VERB_##name, __VA_ARGS__ \
    }

#define AS_INFO(name, number, ...) [number] = __VA_ARGS__,

const struct opcode_info opcodes[UINT8_MAX + 1] = {OPCODE_TABLE(AS_INFO)};
