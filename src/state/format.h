/*
 * The journal's bytes. This is a stored format: a change that this reader could misread needs a new
 * version. Fixed-size numbers are little-endian, and checksums are XXH3.
 *
 *   preamble   "mcring\0\n", version (4), checksum (4); the same in every version
 *   seal       boot, epoch, length, stopped, checksum (8 each); rewritten in place
 *   frames     length (4), its checksum (4), the entries' checksum (8), entries
 *
 * An entry is four numbers and some bytes, as codec.h stores them. It gives the present state of
 * one record, server or map, so the last entry about each counts.
 */
#pragma once

#include <stdio.h>

#include "protocol/codec.h"

enum { FORMAT_VERSION = 2, FORMAT_HEADER_SIZE = 56 };

/* Ids are those of the process that wrote the file. The gaps are version 1's: see old_journal.c. */
enum entry_kind {
    /*                   subject   first     second     bytes */
    ENTRY_RECORD = 1, /* ledger    is local  see below  key */
    ENTRY_CLEANED,    /* ledger                         key */
    ENTRY_SERVER = 5, /* server    ledger    trusted    address, endpoint, access */
    ENTRY_PROXY = 11, /* its id */
    ENTRY_LOSS,       /* ledger    untold    of a flush */
    ENTRY_MAP,        /*           lease end            the domain's port pool, JSON */
    ENTRY_OLD_COPIES, /*                                see old_release.h */
    ENTRY_MACHINE,    /* server    machine   was ever admitted; it follows its ENTRY_SERVER */
    ENTRY_KIND_END,
};

/* A record's number has the key's space in its high half, and `expires_by` in the low one. */

struct entry {
    enum entry_kind kind;
    uint32_t subject;
    uint64_t first;
    uint64_t second;
    struct span bytes;
};

/* The part of the header that says whether the file is whole. */
struct seal {
    uint32_t version;
    uint64_t boot;   /* of the writer's machine, or 0 if unknown */
    uint64_t epoch;  /* version 1's: the Unix time, in microseconds, at which its clock read 0 */
    uint64_t length; /* that had been synced: only what lies beyond may be a torn tail */
    bool stopped;    /* the writer ended in good order, and lost nothing */
};

void format_add_entry(struct encoder *entries, const struct entry *entry);

/* These set errno if they fail. The second moves `*end` past what it has written. */
bool format_write_header(int file, const struct seal *seal);
bool format_write_entries(int file, uint64_t *end, struct span entries);

enum header_verdict { HEADER_GOOD, HEADER_EMPTY, HEADER_NEWER, HEADER_DAMAGED };

/* Sets the seal's version if it can be told, whatever the verdict. */
enum header_verdict format_read_header(FILE *file, struct seal *seal);

/* Returns false for an entry that makes no sense. */
typedef bool entry_visitor(const struct entry *entry, void *context);

/* Visits each entry up to the end, or up to a torn tail. False if it meets damage before that. */
bool format_read_entries(FILE *file, const struct seal *seal, entry_visitor *visit, void *context);
