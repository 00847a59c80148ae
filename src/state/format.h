/*
 * The journal's bytes. This is a stored format: a change that this reader could misread needs a new
 * version. Fixed-size numbers are little-endian, and checksums are XXH3.
 *
 *   preamble   "mcring\0\n", version (4), checksum (4); the same in every version
 *   seal       boot, epoch, length, stopped, checksum (8 each); rewritten in place
 *   frames     length (4), its checksum (4), the entries' checksum (8), entries
 *
 * One write adds one frame. An entry is four numbers and some bytes, as codec.h stores them. It
 * states how one thing stands, so the last about that thing counts.
 */
#pragma once

#include <stdio.h>

#include "protocol/codec.h"

enum { FORMAT_VERSION = 1, FORMAT_HEADER_SIZE = 56 };

/* Ids and instants are those of the process that wrote the file. */
enum entry_kind {
    /*                       subject   first      second      bytes */
    ENTRY_RECORD = 1,     /* ledger    see below  see below   key */
    ENTRY_CLEANED,        /* ledger                           key */
    ENTRY_WATERMARK,      /* ledger    watermark  token */
    ENTRY_DEBT,           /* ledger    due        DEBT_ flags */
    ENTRY_SERVER,         /* server    ledger                 address, endpoint, access */
    ENTRY_SNAPSHOT,       /*                                  see stored_snapshot.h */
    ENTRY_DELAYED_FLUSH,  /*           due */
    ENTRY_KNOWN_ENDPOINT, /*           its hash */
    ENTRY_KNOWN_FILTER,   /*                                  the filter, deflated */
    ENTRY_UNWATCHED,      /*           its hash   whether */
    ENTRY_KIND_END,
};

/*
 * A record's numbers have two halves each, the high one first: `everywhere` and the stand-in, and
 * the key's space and `expires_by`.
 */

enum { DEBT_OWED = 1, DEBT_DUE_LOST = 2 };

struct entry {
    enum entry_kind kind;
    uint32_t subject;
    uint64_t first;
    uint64_t second;
    struct span bytes;
};

struct seal {
    uint64_t boot;   /* of the writer's machine, or 0 if unknown */
    uint64_t epoch;  /* the Unix time, in microseconds, at which the writer's clock read 0 */
    uint64_t length; /* that had been synced: only what lies beyond may be a torn tail */
    bool stopped;    /* the writer ended in good order, and lost nothing */
};

/* The epoch of this process's clock, to within a second. */
uint64_t format_epoch(void);

/* `frame` starts empty. */
void format_add_entry(struct encoder *frame, const struct entry *entry);

/* These set errno if they fail. The second empties `frame`, and moves `*end` past it. */
bool format_write_header(int file, const struct seal *seal);
bool format_write_frame(int file, uint64_t *end, struct encoder *frame);

enum header_verdict { HEADER_GOOD, HEADER_EMPTY, HEADER_NEWER, HEADER_DAMAGED };

enum header_verdict format_read_header(FILE *file, struct seal *seal, uint32_t *version);

/* Returns false for an entry that makes no sense. */
typedef bool entry_visitor(const struct entry *entry, void *context);

/* Visits each entry up to the end, or up to a torn tail. False if it meets damage before that. */
bool format_read_entries(FILE *file, const struct seal *seal, entry_visitor *visit, void *context);
