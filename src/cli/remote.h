/* The admin port of a running proxy, as status, top and tap reach it. */
#pragma once

#include <curl/curl.h>
#include <getopt.h>

#include "base/json.h"

enum { REMOTE_OPTIONS_MAX = 2 };

struct remote {
    const char *options[REMOTE_OPTIONS_MAX]; /* the command's own: NULL if absent, "" for a flag */
    const char *token_file;
    const char *ca;
    const char *name; /* as the user wrote it */
    bool tls;
    char *origin; /* of its URLs */
    CURL *curl;
    long status; /* of the last answer, or 0 if there was none */
    char *error; /* why the last call failed, in words that are fit for a terminal */
};

/*
 * Reads the command line, and returns the exit status of `run`. `own` has the names and the
 * `has_arg` of the command's own options.
 */
int remote_run(int argc, char **argv, const struct option own[REMOTE_OPTIONS_MAX],
               int (*run)(struct remote *remote));

/* The route's answer, if it is an object that has `field`. Otherwise NULL, with `error` set. */
json_t *remote_get(struct remote *remote, const char *route, const char *field);

struct remote_reader {
    void (*on_begin)(void);
    /* Borrows the objects that have arrived together. False ends the stream. */
    bool (*on_objects)(json_t *objects);
};

/* Reads a stream of one object a line. True if the reader ended it. */
bool remote_follow(struct remote *remote, const char *route, const struct remote_reader *reader);

/* Prints `error`, and returns STATUS_FAILURE. */
int remote_fail(const struct remote *remote);
