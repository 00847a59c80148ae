#include "dns/name.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/timer.h"

/*
 * How long new IPv4 addresses wait for the IPv6 answer, or the reverse, so that both make one
 * change.
 */
#define PATIENCE (300 * MILLISECOND)

static const int family_codes[FAMILY_COUNT] = {AF_INET, AF_INET6};

/* Replaces the name's addresses of one family. */
static void family_keep(struct name_family *family, const struct endpoint *endpoints, size_t count)
{
    struct name *name = family->name;
    size_t first = family == name->families ? 0 : name->families[0].count;
    bool same = count == family->count;
    for (size_t i = 0; same && i < count; i++)
        same = endpoint_compare(&endpoints[i], &name->endpoints[first + i]) == 0;
    if (same)
        return;
    name->changed = true;
    name->count += count - family->count;
    struct endpoint *all = xcalloc(name->count, sizeof *all);
    for (size_t i = 0; i < name->count; i++)
        all[i] = i < first           ? name->endpoints[i]
                 : i < first + count ? endpoints[i - first]
                                     : name->endpoints[i - count + family->count];
    free(name->endpoints);
    name->endpoints = all;
    family->count = count;
}

/*
 * Ends a refresh. A family that came back empty loses its addresses only if the other has some.
 * Returns why the addresses may be out of date, or NULL.
 */
static const char *conclude(struct name *name)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        struct name_family *other = &name->families[1 - i];
        if (name->families[i].kind != ANSWER_FOUND)
            continue;
        if (other->kind == ANSWER_EMPTY)
            family_keep(other, NULL, 0);
        return other->count ? other->cause : NULL;
    }
    return name->families[name->families[0].kind == ANSWER_EMPTY].cause;
}

static void log_outcome(struct name *name, const char *cause)
{
    if (cause == name->logged_cause)
        return;
    name->logged_cause = cause;
    if (!cause)
        log_info("%s resolves now", name->address.host);
    else
        log_warning("cannot resolve %s: %s; %s", name->address.host, cause,
                    name->count ? "keeping its last addresses" : "trying again");
}

static void report(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct name *name = context;
    bool changed = name->changed;
    name->changed = false;
    name->refreshed(name, changed);
}

static void on_answer(const struct answer *answer, void *context)
{
    struct name_family *family = context;
    struct name *name = family->name;
    family->lookup = NULL;
    family->kind = answer->kind;
    family->cause = answer->cause;
    if (answer->kind == ANSWER_FOUND)
        family_keep(family, answer->endpoints, answer->count);
    if (!name_is_refreshing(name)) {
        const char *cause = conclude(name);
        if (!cause)
            name->current_as_of = name->refresh_began;
        log_outcome(name, cause);
        timer_set(name->patience, 0);
    } else if (name->changed) {
        timer_set(name->patience, PATIENCE);
    }
}

void name_init(struct name *name, struct event_base *base, const struct address *address,
               name_callback *refreshed)
{
    *name = (struct name){
        .address = *address,
        .families = {{.name = name}, {.name = name}},
        .patience = allocated(evtimer_new(base, report, name)),
        .refreshed = refreshed,
    };
}

static void cancel_lookups(struct name *name)
{
    for (size_t i = 0; i < FAMILY_COUNT; i++) {
        if (name->families[i].lookup)
            lookup_cancel(name->families[i].lookup);
        name->families[i].lookup = NULL;
    }
}

void name_destroy(struct name *name)
{
    cancel_lookups(name);
    free(name->endpoints);
    event_free(name->patience);
}

void name_refresh(struct name *name, struct resolver *resolver)
{
    cancel_lookups(name);
    name->refresh_began = clock_now();
    for (size_t i = 0; i < FAMILY_COUNT; i++)
        name->families[i].lookup =
            lookup_start(resolver, &name->address, family_codes[i], on_answer, &name->families[i]);
}

bool name_is_refreshing(const struct name *name)
{
    return name->families[0].lookup || name->families[1].lookup;
}

void name_assign(struct name *name, const struct endpoint *endpoints, size_t count)
{
    cancel_lookups(name);
    size_t v4 = 0;
    while (v4 < count && endpoints[v4].storage.ss_family == AF_INET)
        v4++;
    family_keep(&name->families[0], endpoints, v4);
    family_keep(&name->families[1], endpoints + v4, count - v4);
    name->changed = false;
}
