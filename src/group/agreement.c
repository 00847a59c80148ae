#include "group/agreement.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "group/old_group.h"

enum { FILES_MAX = 1000 };

static const char *check(const struct agreement *agreement)
{
    /* So that counting on from them cannot overflow. */
    json_int_t counts = agreement->serial | agreement->change;
    if (counts < 0 || counts > INT64_MAX / 4 || agreement->founded <= 0)
        return "a number is out of range";
    if (!json_is_array(agreement->files))
        return "it has no list of files";
    if (agreement->origin && placement_check(agreement->origin))
        return placement_check(agreement->origin);
    return agreement->is_old ? old_group_check(agreement->value)
                             : placement_check(agreement->pools);
}

char *agreement_read(struct agreement *agreement, json_t *value)
{
    json_int_t format = integer_in(value, "format");
    if (format > GROUP_FORMAT)
        return xasprintf("it is in format %lld, and this release reads only up to %d: upgrade this "
                         "proxy",
                         format, GROUP_FORMAT);
    if (format < OLD_GROUP_FORMAT)
        return xstrdup("it is malformed: it is not a JSON object with a format");

    *agreement = (struct agreement){.value = value, .is_old = format == OLD_GROUP_FORMAT};
    json_error_t error;
    if (json_unpack_ex(value, &error, 0, "{s:I, s:I, s:I, s:o, s?o, s?o, s?o}", "founded",
                       &agreement->founded, "serial", &agreement->serial, "change",
                       &agreement->change, "proposed", &agreement->files, "pools",
                       &agreement->pools, "origin", &agreement->origin, "arrival",
                       &agreement->arrival) != 0)
        return xasprintf("it is malformed: %s", error.text);
    if (agreement->is_old)
        agreement->pools = old_group_current(value);
    const char *fault = check(agreement);
    return fault ? xasprintf("it is malformed: %s", fault) : NULL;
}

json_t *agreement_next(const struct agreement *agreement, json_t *pools, bool is_file)
{
    struct agreement next = *agreement;
    next.serial++;
    if (!next.founded) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        next.founded = (json_int_t)clock_microseconds(now) + 1;
    } else if (placement_moves_keys(agreement->pools, pools)) {
        next.change++;
        next.origin = agreement->origin ? agreement->origin : agreement->pools;
        next.arrival = NULL;
    }
    json_t *files = json_array();
    json_array_extend(files, agreement->files);
    if (is_file)
        json_array_append_new(
            files, json_pack("[o, I]", json_sprintf("%016" PRIx64, placement_file_id(pools)),
                             next.serial));
    if (json_array_size(files) > FILES_MAX)
        json_array_remove(files, 0);
    return allocated(json_pack("{s:i, s:I, s:I, s:I, s:O, s:O*, s:O*, s:o}", "format", GROUP_FORMAT,
                               "founded", next.founded, "serial", next.serial, "change",
                               next.change, "pools", pools, "origin", next.origin, "arrival",
                               next.arrival, "proposed", files));
}

json_int_t agreement_proposed_after(const struct agreement *agreement, uint64_t file_id,
                                    json_int_t serial)
{
    FOR_EACH_ELEMENT (file, agreement->files) {
        const char *id;
        json_int_t at;
        if (json_unpack(file, "[s, I]", &id, &at) == 0 && at > serial &&
            strtoull(id, NULL, 16) == file_id)
            return at;
    }
    return 0;
}
