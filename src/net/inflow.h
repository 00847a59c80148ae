/* Reads a value from a client's or a server's socket straight into its block. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "base/block.h"
#include "net/stream.h"

/* All zeros when no value is awaited. */
struct inflow {
    struct block *block; /* borrowed; it has room for the rest */
    size_t missing;      /* bytes, with the CRLF */
};

/* Where the bytes of one read went. */
struct received {
    size_t filled;    /* into the value */
    const char *rest; /* what followed it, in the loop's scratch buffer */
    size_t rest_length;
};

/*
 * Reads the stream once, straight into the value while that lacks anything, so that a large one is
 * not copied. It takes no more than `rest_limit` bytes after the value. Returns as stream_read()
 * does, and sets `received` only if bytes came.
 */
ssize_t inflow_read(struct inflow *inflow, const struct stream *stream, size_t rest_limit,
                    struct received *received);

/* Copies in as much of `data` as the value lacks, and returns how much that was. */
static inline size_t inflow_take(struct inflow *inflow, const char *data, size_t length)
{
    size_t taken = length < inflow->missing ? length : inflow->missing;
    inflow->block->end = mempcpy(inflow->block->end, data, taken);
    inflow->missing -= taken;
    return taken;
}

/* Whether a value that lacks nothing ends in CRLF, as it must. */
static inline bool inflow_is_terminated(const struct inflow *inflow)
{
    return memcmp(inflow->block->end - 2, "\r\n", 2) == 0;
}
