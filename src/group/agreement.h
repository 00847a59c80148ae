/* The placement that a group's members have agreed to want: the value of etcd's key `placement`. */
#pragma once

#include "map/placement.h"

/* All zeros stand for no agreement. */
struct agreement {
    json_t *value; /* as it is stored; it owns the values below, and is never edited */
    bool is_old;
    json_int_t founded; /* names the group's history: the Unix time of its start, in microseconds */
    json_int_t serial;  /* rises with every write */
    json_int_t change;  /* rises whenever keys have to move */
    json_t *pools;      /* the placement, without mirrors */
    json_t *origin;     /* the one that the maps had before, until they have `pools`; or NULL */
    json_t *arrival;    /* from then on: see arrival.h; or NULL */
    json_t *files;      /* [placement_file_id() in hex, serial] of each proposal, oldest first */
};

/* Fills `agreement`, which borrows `value`. Returns NULL, or a fault for the caller to free. */
char *agreement_read(struct agreement *agreement, json_t *value);

/*
 * A new reference to the value that follows it, or that founds a group. `pools` is added to the
 * list of files if it `is_file`.
 */
json_t *agreement_next(const struct agreement *agreement, json_t *pools, bool is_file);

/* The first serial above `serial` at which the file was proposed; or 0. */
json_int_t agreement_proposed_after(const struct agreement *agreement, uint64_t file_id,
                                    json_int_t serial);
