/* The admin port of a running proxy, as status, top and tap reach it. */
#pragma once

#include <curl/curl.h>
#include <getopt.h>
#include <jansson.h>
#include <stdbool.h>

/* These end a command's table of options. */
#define REMOTE_OPTIONS                                                                  \
    {"token-file", required_argument, NULL, 't'}, {"ca", required_argument, NULL, 'a'}, \
    {                                                                                   \
        0                                                                               \
    }

/* It starts as zeros. */
struct remote {
    const char *token_file;
    const char *ca;
    const char *name; /* as the user wrote it */
    bool tls;
    char *origin; /* of its URLs */
    CURL *curl;
    long status; /* of the last answer, or 0 if there was none */
    char *error; /* why the last call failed, in words that are fit for a terminal */
};

/* Whether getopt_long() has returned one of REMOTE_OPTIONS, which is then taken. */
bool remote_take_option(struct remote *remote, int option);

/* Takes the one operand that follows the options. Returns an exit status, and prints any error. */
int remote_open(struct remote *remote, int argc, char **argv);
void remote_close(struct remote *remote);

/* An object that has `field`, or NULL. */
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

/* Fields of an answer. One that is absent reads as 0, NULL or false. */

static inline double number_in(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static inline const char *text_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static inline bool flag_in(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}
