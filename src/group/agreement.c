#include "group/agreement.h"

#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "group/former.h"

enum { PROPOSALS_REMEMBERED = 1000 };

static void remember_file(struct agreement *agreement)
{
    json_array_append_new(
        agreement->proposed,
        json_pack("[s, I]", placement_file_id(agreement->pools).text, agreement->serial));
    if (json_array_size(agreement->proposed) > PROPOSALS_REMEMBERED)
        json_array_remove(agreement->proposed, 0);
}

struct agreement agreement_found(json_t *pools)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct agreement agreement = {.founded = (json_int_t)clock_microseconds(now) + 1,
                                  .serial = 1,
                                  .pools = json_incref(pools),
                                  .proposed = json_array()};
    remember_file(&agreement);
    return agreement;
}

static const char *check(const struct agreement *agreement)
{
    /* So that counting on from them cannot overflow. */
    json_int_t counts = agreement->serial | agreement->change;
    if (counts < 0 || counts > INT64_MAX / 4 || agreement->founded <= 0)
        return "a number is out of range";
    if (!json_is_array(agreement->proposed))
        return "it has no list of files";
    if (agreement->origin && placement_check(agreement->origin))
        return placement_check(agreement->origin);
    return agreement->former ? former_check(agreement->former) : placement_check(agreement->pools);
}

char *agreement_read(struct agreement *agreement, json_t *json)
{
    json_int_t format = json_integer_value(json_object_get(json, "format"));
    if (format > AGREEMENT_FORMAT)
        return xasprintf("it is in format %lld, and this release reads only up to %d: upgrade this "
                         "proxy",
                         format, AGREEMENT_FORMAT);
    if (format < FORMER_FORMAT)
        return xstrdup("it is malformed: it is not a JSON object with a format");

    struct agreement read = {.former = format == FORMER_FORMAT ? json : NULL};
    json_error_t error;
    if (json_unpack_ex(json, &error, 0, "{s:I, s:I, s:I, s:o}", "founded", &read.founded, "serial",
                       &read.serial, "change", &read.change, "proposed", &read.proposed) != 0)
        return xasprintf("it is malformed: %s", error.text);
    read.pools = read.former ? former_current(json) : json_object_get(json, "pools");
    read.origin = json_object_get(json, "origin");
    const char *fault = check(&read);
    if (fault)
        return xasprintf("it is malformed: %s", fault);
    json_incref(read.pools);
    json_incref(read.origin);
    json_incref(read.proposed);
    json_incref(read.former);
    *agreement = read;
    return NULL;
}

json_t *agreement_write(const struct agreement *agreement)
{
    if (agreement->former)
        return allocated(json_copy(agreement->former));
    return allocated(json_pack("{s:i, s:I, s:I, s:I, s:O, s:O*, s:O}", "format", AGREEMENT_FORMAT,
                               "founded", agreement->founded, "serial", agreement->serial, "change",
                               agreement->change, "pools", agreement->pools, "origin",
                               agreement->origin, "proposed", agreement->proposed));
}

void agreement_free(struct agreement *agreement)
{
    json_decref(agreement->pools);
    json_decref(agreement->origin);
    json_decref(agreement->proposed);
    json_decref(agreement->former);
    *agreement = (struct agreement){0};
}

json_t *agreement_next(const struct agreement *agreement, json_t *pools, bool is_file)
{
    bool moves = placement_routing_id(pools, true) != placement_routing_id(agreement->pools, true);
    struct agreement next = {.founded = agreement->founded,
                             .serial = agreement->serial + 1,
                             .change = agreement->change + moves,
                             .pools = json_incref(pools),
                             .proposed = json_copy(agreement->proposed)};
    next.origin = json_incref(agreement->origin || !moves ? agreement->origin : agreement->pools);
    if (is_file)
        remember_file(&next);
    json_t *json = agreement_write(&next);
    agreement_free(&next);
    return json;
}

json_t *agreement_arrive(const struct agreement *agreement)
{
    json_t *json = agreement_next(agreement, agreement->pools, false);
    json_object_del(json, "origin");
    return json;
}

json_int_t agreement_proposed_after(const struct agreement *agreement, struct placement_id file,
                                    json_int_t serial)
{
    for (size_t i = 0; i < json_array_size(agreement->proposed); i++) {
        const char *id;
        json_int_t at;
        if (json_unpack(json_array_get(agreement->proposed, i), "[s, I]", &id, &at) == 0 &&
            at > serial && strcmp(id, file.text) == 0)
            return at;
    }
    return 0;
}

json_int_t agreement_age(const struct agreement *agreement)
{
    return time(NULL) - agreement->founded / (json_int_t)SECOND;
}

bool agreement_outranks(const struct agreement *a, const struct agreement *b)
{
    return a->founded != b->founded ? a->founded < b->founded : a->serial > b->serial;
}
