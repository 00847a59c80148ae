/* The one table of settings, from which parsing, defaults, ranges and suggestions follow. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum section_kind { SECTION_PROXY, SECTION_POOL, SECTION_RULE };

enum setting_type {
    TYPE_BOOLEAN,  /* bool */
    TYPE_CHOICE,   /* an enum, in the order of `choices` */
    TYPE_COUNT,    /* unsigned */
    TYPE_DURATION, /* uint64_t */
    TYPE_POLL,     /* a duration, or BUSY_POLL_AUTO */
    TYPE_SIZE,     /* uint64_t */
    TYPE_WORD,     /* char * */
    TYPE_PATH,     /* char * */
    TYPE_DISCOVER, /* struct discover * */
    TYPE_HASH,     /* const struct hash_function * */
    TYPE_HASH_TAG, /* char[2] */
    TYPE_SECRET,   /* uint8_t[HASH_SECRET_SIZE], as is the next */
    TYPE_SECRET_FILE,
    TYPE_ADMIN,  /* struct listener_config * */
    TYPE_MIRROR, /* char *, and the share beside it */
    /* These repeat, and add to a list of their own. */
    TYPE_LISTEN,
    TYPE_SERVER,
    TYPE_PREFIX,
    TYPE_ETCD,
    TYPE_CONDITION,
};

struct setting {
    const char *name;
    enum section_kind section;
    enum setting_type type;
    size_t offset; /* in struct config, pool_config or rule */
    /* The default and the range, written as in a file. */
    const char *preset;
    const char *min;
    const char *max;
    const char *zero; /* "off" or "auto" if the setting takes one, which stores 0 */
    const char *const *choices;
};

enum { SETTINGS_MAX = 80 };

/* Ends with a NULL name. */
extern const struct setting settings[];

/* Ignores case. NULL when that kind of section has no such setting. */
const struct setting *setting_find(enum section_kind section, const char *name);

static inline bool setting_repeats(const struct setting *setting)
{
    return setting->type >= TYPE_LISTEN;
}
