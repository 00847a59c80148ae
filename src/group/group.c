#include "group/group.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "base/timer.h"
#include "etcd/etcd.h"
#include "group/leadership.h"
#include "group/member.h"
#include "group/old_group.h"
#include "group/proposal.h"
#include "group/wanted.h"
#include "map/maps.h"
#include "placement/fingerprint.h"

#define TICK (100 * MILLISECOND)
#define START_PATIENCE (500 * MILLISECOND)
#define GOODBYE_PATIENCE SECOND

static struct group {
    const struct group_host *host;
    struct event_base *base;
    struct event *tick; /* NULL outside a group */
    bool is_outdated;   /* what it wants, and its key in etcd */
    bool file_differs;
    bool leaving;
} group;

bool group_is_on(void)
{
    return group.tick != NULL;
}

static void poke(void)
{
    timer_set(group.tick, 0);
}

/* Of the first map that has a change under way. */
static enum map_stage find_stage(const struct snapshot *snapshot)
{
    enum map_stage stage = MAP_STABLE;
    for (size_t i = 0; stage == MAP_STABLE && i < snapshot->wanted->pool_count; i++)
        stage = maps_report(snapshot, &snapshot->wanted->pools[i]).stage;
    return stage;
}

struct group_status group_status(void)
{
    clock_refresh();
    const struct agreement *agreement = member_agreement();
    const struct snapshot *snapshot = group.host->snapshot();
    struct leader_key leader =
        session_state().is_current ? leader_key_read() : (struct leader_key){0};
    /* The leader knows more of a member than the maps do. */
    if (agreement->is_old)
        leader.waits = old_group_members();
    else if (leader.waits.count == 0 || maps_are_in_force(snapshot))
        leader.waits = leadership_find_waits(snapshot);
    enum map_stage stage = find_stage(snapshot);
    return (struct group_status){
        .name = session_state().name,
        .etcd_error = session_state().trouble,
        .leader = leader.name,
        .member_count = leader.member_count,
        .change = agreement->change,
        .stage = stage,
        .proposal_waits = proposal_is_news(agreement) ||
                          (agreement->origin && !wanted_has_arrived() && stage != MAP_LEARNING),
        .waits = leader.waits,
        .file_differs = group.file_differs,
        .problem = member_state().refusal ? member_state().refusal : wanted_status().lack,
    };
}

enum group_outcome group_outcome(void)
{
    if (wanted_status().wants_file && !old_group_members().count)
        return maps_are_in_force(group.host->snapshot()) ? GROUP_APPLIED : GROUP_WAITING;
    if (!proposal_is_settled(member_agreement()))
        return GROUP_WAITING;
    return group.file_differs     ? GROUP_FILE_DIFFERS
           : wanted_has_arrived() ? GROUP_APPLIED
                                  : GROUP_WAITING;
}

static void compare_file(const struct agreement *agreement)
{
    bool differs = proposal_is_passed_over(agreement);
    if (differs && !group.file_differs)
        log_warning("group %s: this proxy's file differs from the group's placement, which stays. "
                    "To change the group from here, bring the file up to date, reload, and then "
                    "edit it",
                    identity.group);
    group.file_differs = differs;
}

static json_t *describe_self(const struct agreement *agreement)
{
    json_t *fingerprints = json_object();
    const struct layout *layout = group.host->snapshot()->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        put(fingerprints, layout->pools[i].config->name,
            json_sprintf(FINGERPRINT_FORMAT, layout_pool_fingerprint(layout, &layout->pools[i])));
    /* A leader of release 0.2.0 waits for a member that names no step, and shows this. */
    const char *cause = agreement->is_old        ? "it runs a later release: upgrade every member"
                        : member_state().refusal ? "it refuses the placement in etcd"
                                                 : wanted_status().lack;
    return json_pack("{s:i, s:s, s:s, s:o, s:I, s:b, s:s?}", "format", GROUP_FORMAT, "name",
                     session_state().name, "version", PACKAGE_VERSION, "fingerprints", fingerprints,
                     "change", agreement->change, "file_differs", group.file_differs, "problem",
                     cause);
}

static void advance(void)
{
    const struct agreement *agreement = member_agreement();
    group.is_outdated |= wanted_tick();
    if (member_state().is_in_touch && !proposal_is_settled(agreement) &&
        !proposal_is_news(agreement)) {
        proposal_settle(agreement);
        group.is_outdated = true;
    }
    if (group.is_outdated) {
        group.is_outdated = false;
        wanted_review(false, false);
        if (!wanted_status().is_unsure)
            compare_file(agreement);
        session_describe(describe_self(agreement));
    }
    old_group_take_over(agreement->is_old ? agreement->value : NULL, group.host->snapshot());
    member_write();
    leadership_tick(group.host);
}

static void on_tick(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    clock_refresh();
    timer_set(group.tick, TICK);
    if (group.leaving)
        return;
    group.is_outdated |= member_read();
    if (proposal_file())
        advance();
    session_tick();
}

void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host)
{
    group = (struct group){
        .host = host, .base = base, .tick = allocated(evtimer_new(base, on_tick, NULL))};
    session_open(base, config, poke);
    member_start(config->state_dir);
    wanted_start(host);
    poke();
}

/* The tick ends each wait. */
static bool run_loop_once(uint64_t until)
{
    event_base_loop(group.base, EVLOOP_ONCE);
    return clock_refresh() < until;
}

/* Only release 0.2.0 kept a hand-over there, which has to go into the first map. */
void group_await_agreement(void)
{
    uint64_t until = clock_refresh() + START_PATIENCE;
    while (!session_state().has_tried && run_loop_once(until))
        continue;
    member_read();
}

void group_offer(struct layout *file, bool force)
{
    const struct agreement *agreement = member_agreement();
    bool is_first = !proposal_file();
    if (!is_first && file->config->etcd_count > 0)
        etcd_reconfigure(file->config);
    if (is_first && agreement->is_old)
        old_group_remember(agreement->value, file->config);
    proposal_set_file(file, true);
    wanted_note_file(force);
    group.file_differs = false;
    group.is_outdated = true;
    /* advance() may want something else, and no second snapshot may come before the workers. */
    if (is_first)
        old_group_take_over(agreement->is_old ? agreement->value : NULL, group.host->snapshot());
    else
        advance();
    poke();
}

void group_rediscover(struct layout *file)
{
    proposal_set_file(file, false);
    group_note_maps();
}

void group_note_maps(void)
{
    group.is_outdated = true;
    poke();
}

/* Takes over `json`. */
static void pack_json(struct encoder *out, json_t *json)
{
    char *text = json_to_text(json);
    encode_text(out, text);
    free(text);
}

static void unpack_json(struct decoder *in, bool (*unpack)(json_t *packed))
{
    struct span text = decode_bytes(in);
    json_t *json = json_loadb(text.start, text.length, 0, NULL);
    if (flag_in(json, "wants_file"))
        wanted_keep_file();
    decoder_expect(in, json && unpack(json));
    json_decref(json);
}

void group_pack(struct encoder *out)
{
    json_t *member = member_pack();
    put(member, "wants_file", json_boolean(wanted_status().wants_file));
    pack_json(out, session_pack());
    pack_json(out, member);
    pack_json(out, proposal_pack());
}

void group_unpack(struct decoder *in)
{
    unpack_json(in, session_unpack);
    unpack_json(in, member_unpack);
    unpack_json(in, proposal_unpack);
    if (in->rest.length > 0)
        unpack_json(in, old_group_unpack);
}

void group_stop(void)
{
    if (!group_is_on())
        return;
    group.leaving = true;
    uint64_t until = clock_refresh() + GOODBYE_PATIENCE;
    session_revoke();
    while (session_state().lease && run_loop_once(until))
        continue;
    session_close();
    old_group_stop();
    wanted_stop();
    member_stop();
    proposal_stop();
    event_free(group.tick);
    group = (struct group){0};
}
