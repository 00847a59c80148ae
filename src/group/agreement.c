#include "group/agreement.h"

#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "protocol/text.h"

enum { PROPOSALS_REMEMBERED = 1000 };

const char *const group_stage_names[] = {"stable", "learning", "switching", "moving", "deleting"};

void agreement_set(json_t **field, json_t *value)
{
    json_decref(*field);
    *field = value;
}

struct agreement agreement_found(json_t *placement)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct agreement agreement = {.founded =
                                      now.tv_sec * (json_int_t)SECOND + now.tv_nsec / 1000 + 1,
                                  .serial = 1,
                                  .step = 1,
                                  .since = time(NULL),
                                  .placements = json_object(),
                                  .others = json_array(),
                                  .marks = json_array(),
                                  .losses = json_object(),
                                  .proposed = json_array(),
                                  .departed = json_array()};
    agreement_propose(&agreement, placement);
    agreement.current = agreement.wanted;
    agreement.wanted = json_null();
    return agreement;
}

json_t *agreement_placement(const struct agreement *agreement, const json_t *id)
{
    return json_is_string(id) ? json_object_get(agreement->placements, json_string_value(id))
                              : NULL;
}

static bool names_placements(const struct agreement *agreement, const json_t *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (!agreement_placement(agreement, json_array_get(ids, i)))
            return false;
    return json_is_array(ids) && json_array_size(ids) <= AGREEMENT_OTHERS_MAX + 1;
}

static bool is_mark(const struct agreement *agreement, json_t *mark)
{
    json_int_t id;
    json_t *kept;
    json_t *tokens;
    if (json_unpack(mark, "{s:I, s:o, s:o}", "id", &id, "kept", &kept, "tokens", &tokens) != 0 ||
        !names_placements(agreement, kept) || !json_is_object(tokens))
        return false;
    const char *address;
    json_t *token;
    json_object_foreach (tokens, address, token) {
        struct span digits = {json_string_value(token), json_string_length(token)};
        if (!json_is_null(token) && !(digits.start && text_to_u64(digits, &(uint64_t){0})))
            return false;
    }
    return true;
}

static const char *check(const struct agreement *agreement)
{
    const char *id;
    json_t *placement;
    json_object_foreach (agreement->placements, id, placement) {
        const char *fault = placement_check(placement);
        if (fault)
            return fault;
        if (strcmp(placement_id(placement).text, id) != 0)
            return "a placement does not match its checksum";
    }
    bool between = agreement->stage == GROUP_LEARNING || agreement->stage == GROUP_SWITCHING;
    if (!agreement_placement(agreement, agreement->current) ||
        !names_placements(agreement, agreement->others) ||
        json_array_size(agreement->others) > AGREEMENT_OTHERS_MAX ||
        (between && json_array_size(agreement->others) == 0) ||
        !(json_is_null(agreement->wanted) || agreement_placement(agreement, agreement->wanted)))
        return "it names a placement that it lacks";
    for (size_t i = 0; i < json_array_size(agreement->marks); i++)
        if (i >= AGREEMENT_MARKS_MAX || !is_mark(agreement, json_array_get(agreement->marks, i)))
            return "it has a bad watermark";
    if (!json_is_array(agreement->marks) ||
        (agreement->losses && !json_is_object(agreement->losses)) ||
        !json_is_array(agreement->proposed) || !json_is_array(agreement->departed))
        return "a field is of the wrong kind";
    /* So that counting on from them cannot overflow. */
    json_int_t counts = agreement->serial | agreement->step | agreement->change | agreement->since;
    return counts < 0 || counts > INT64_MAX / 4 || agreement->founded <= 0
               ? "a number is out of range"
               : NULL;
}

char *agreement_read(struct agreement *agreement, json_t *json)
{
    json_int_t format = json_integer_value(json_object_get(json, "format"));
    if (format > AGREEMENT_FORMAT)
        return xasprintf("it is in format %lld, and this release reads only up to %d: upgrade this "
                         "proxy",
                         format, AGREEMENT_FORMAT);
    if (format != AGREEMENT_FORMAT)
        return xstrdup("it is malformed: it is not a JSON object with a format");

    struct agreement read = {0};
    const char *stage;
    int untried;
    json_error_t error;
    if (json_unpack_ex(
            json, &error, 0,
            "{s:I, s:I, s:I, s:I, s:I, s:s, s:o, s:o, s:o, s:b, s:o, s:o, s:o, s:o, s?o}",
            "founded", &read.founded, "serial", &read.serial, "step", &read.step, "change",
            &read.change, "since", &read.since, "stage", &stage, "placements", &read.placements,
            "current", &read.current, "others", &read.others, "untried", &untried, "wanted",
            &read.wanted, "marks", &read.marks, "proposed", &read.proposed, "departed",
            &read.departed, "losses", &read.losses) != 0)
        return xasprintf("it is malformed: %s", error.text);
    for (read.stage = GROUP_STABLE; strcmp(group_stage_names[read.stage], stage) != 0; read.stage++)
        if (read.stage == GROUP_DELETING)
            return xstrdup("it is malformed: its stage is unknown");
    read.untried = untried;
    const char *fault = check(&read);
    if (fault)
        return xasprintf("it is malformed: %s", fault);
    *agreement = agreement_draft(&read);
    agreement->serial = read.serial;
    return NULL;
}

json_t *agreement_write(const struct agreement *agreement)
{
    return allocated(json_pack(
        "{s:i, s:I, s:I, s:I, s:I, s:I, s:s, s:O, s:O, s:b, s:O, s:O, s:O, s:O, s:O, s:O}",
        "format", AGREEMENT_FORMAT, "founded", agreement->founded, "serial", agreement->serial,
        "step", agreement->step, "change", agreement->change, "since", agreement->since, "stage",
        group_stage_names[agreement->stage], "current", agreement->current, "others",
        agreement->others, "untried", agreement->untried, "wanted", agreement->wanted, "placements",
        agreement->placements, "marks", agreement->marks, "proposed", agreement->proposed,
        "departed", agreement->departed, "losses", agreement->losses));
}

/* Placements and ids are never edited, so they are shared. */
struct agreement agreement_draft(const struct agreement *agreement)
{
    struct agreement draft = *agreement;
    draft.serial++;
    draft.placements = json_copy(agreement->placements);
    draft.current = json_incref(agreement->current);
    draft.others = json_copy(agreement->others);
    draft.wanted = json_incref(agreement->wanted);
    draft.marks = json_deep_copy(agreement->marks);
    draft.losses = agreement->losses ? json_copy(agreement->losses) : json_object();
    draft.proposed = json_copy(agreement->proposed);
    draft.departed = json_copy(agreement->departed);
    return draft;
}

static void keep(const struct agreement *agreement, json_t *kept, const json_t *id)
{
    if (json_is_string(id))
        json_object_set(kept, json_string_value(id), agreement_placement(agreement, id));
}

static void keep_all(const struct agreement *agreement, json_t *kept, const json_t *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        keep(agreement, kept, json_array_get(ids, i));
}

void agreement_tidy(struct agreement *agreement)
{
    json_t *kept = json_object();
    keep(agreement, kept, agreement->current);
    keep(agreement, kept, agreement->wanted);
    keep_all(agreement, kept, agreement->others);
    for (size_t i = 0; i < json_array_size(agreement->marks); i++)
        keep_all(agreement, kept, json_object_get(json_array_get(agreement->marks, i), "kept"));
    agreement_set(&agreement->placements, kept);
}

void agreement_free(struct agreement *agreement)
{
    json_t *fields[] = {agreement->placements, agreement->current, agreement->others,
                        agreement->wanted,     agreement->marks,   agreement->proposed,
                        agreement->departed,   agreement->losses};
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++)
        json_decref(fields[i]);
    *agreement = (struct agreement){0};
}

json_t *agreement_goal(const struct agreement *agreement)
{
    if (!json_is_null(agreement->wanted))
        return agreement_placement(agreement, agreement->wanted);
    return agreement_placement(agreement, agreement->stage == GROUP_LEARNING
                                              ? json_array_get(agreement->others, 0)
                                              : agreement->current);
}

void agreement_want(struct agreement *agreement, json_t *placement)
{
    struct placement_id id = placement_id(placement);
    json_object_set(agreement->placements, id.text, placement);
    agreement_set(&agreement->wanted, json_string(id.text));
}

void agreement_propose(struct agreement *agreement, json_t *placement)
{
    json_array_append_new(
        agreement->proposed,
        json_pack("[s, I]", placement_file_id(placement).text, agreement->serial));
    if (json_array_size(agreement->proposed) > PROPOSALS_REMEMBERED)
        json_array_remove(agreement->proposed, 0);
    agreement_want(agreement, placement);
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
    if (a->founded != b->founded)
        return a->founded < b->founded;
    return a->step != b->step ? a->step > b->step : a->serial > b->serial;
}

json_t *agreement_addresses(const struct agreement *agreement)
{
    json_t *addresses = json_object();
    placement_list_addresses(agreement_placement(agreement, agreement->current), addresses);
    for (size_t i = 0; i < json_array_size(agreement->others); i++)
        placement_list_addresses(
            agreement_placement(agreement, json_array_get(agreement->others, i)), addresses);
    return addresses;
}
