/* What a group's members want: the value of its key `placement`. */
#pragma once

#include <stdbool.h>

#include "map/placement.h"

enum { AGREEMENT_FORMAT = 2 };

/* It owns its JSON, and never edits that. All zeros stand for no agreement. */
struct agreement {
    json_int_t founded; /* names the group's history: the Unix time of its start, in microseconds */
    json_int_t serial;  /* rises with every write */
    json_int_t change;  /* rises whenever keys have to move */
    json_t *pools;      /* a placement without mirrors, and with leases */
    json_t *origin;     /* the one that the maps had before, until they have `pools`; or NULL */
    json_t *proposed;   /* [file id, serial] for each proposal of a file, oldest first */
    json_t *former;     /* the whole value, if it is in format 1: see former.h */
};

/* A new group's. */
struct agreement agreement_found(json_t *pools);

/* Returns NULL and fills `agreement`, or returns why not, for the caller to free. */
char *agreement_read(struct agreement *agreement, json_t *json);

/* A new reference. */
json_t *agreement_write(const struct agreement *agreement);

void agreement_free(struct agreement *agreement);

/* The value that follows it, as a new reference. The group remembers `pools` if it `is_file`. */
json_t *agreement_next(const struct agreement *agreement, json_t *pools, bool is_file);

/* The same, once the maps have its placement. */
json_t *agreement_arrive(const struct agreement *agreement);

/* The first serial above `serial` at which the file was proposed; or 0. */
json_int_t agreement_proposed_after(const struct agreement *agreement, struct placement_id file,
                                    json_int_t serial);

/* Seconds since the group was founded. */
json_int_t agreement_age(const struct agreement *agreement);

/*
 * Whether `a` is to replace `b`. Only a loss of etcd's data makes two histories, so the older one
 * is the group's, and the other some newcomer's file.
 */
bool agreement_outranks(const struct agreement *a, const struct agreement *b);
