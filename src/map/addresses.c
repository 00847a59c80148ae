#include "map/addresses.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/log.h"

/* Declares `site`. */
#define FOR_EACH_NAMED_SITE(tracker) \
    FOR_EACH_SITE (tracker)          \
        if (site->server->name.is_looked_up && site->is_in_map)

static void make_key(char key[OWN_KEY_SIZE], const struct site *site)
{
    const char *name = site->server->address.text;
    char suffix[32];
    snprintf(suffix, sizeof suffix, "/name/%016" PRIx64, XXH3_64bits(name, strlen(name)));
    tracker_key(key, suffix);
}

/* Whether the latest poll went to the endpoint that is in use. */
static bool is_poll_current(const struct site *site)
{
    return site->poll.endpoint_id == site->server->endpoint_id &&
           site->poll.endpoint_version == site->server->endpoint_version;
}

static void on_mark_read(void *context, const struct own_reply *reply)
{
    struct site *site = context;
    if (!site_release(site) || reply->result == OWN_FAILED || !is_poll_current(site))
        return;
    site->address.mark = reply->result == OWN_YES ? reply->flags : 0;
    site->address.marked_at = site->poll.endpoint_id;
}

void addresses_poll(struct site *site)
{
    char key[OWN_KEY_SIZE];
    if (!site->server->name.is_looked_up)
        return;
    make_key(key, site);
    own_read(site->server, key, false, on_mark_read, site_retain(site));
}

static void follow(struct site *site, bool follows)
{
    server_follow(site->server, follows ? &site->address.agreed : NULL);
    site->address.may_follow = false;
    site->address.since = clock_now();
    domains_notify();
}

/* Takes the map's address when the resolver's is of no use, and gives it up if it is no better. */
static void try_other_address(struct site *site)
{
    const struct server *server = site->server;
    struct site_address *address = &site->address;
    uint64_t waited = clock_now() - address->since;
    uint64_t lease = tracker_lease(site->tracker);
    /* A probe of the last address may have to time out first. */
    uint64_t dialling = server->down ? 2 * current_view->snapshot->longest_timeout : 0;
    if (server->name.followed.length > 0) {
        if (waited >= lease + dialling)
            follow(site, false);
    } else if (address->may_follow && address->agreed_id != address->answer_id && waited >= lease) {
        log_warning("the other proxies have another address for server %s than this one's "
                    "resolver, so it goes by theirs",
                    server->address.text);
        follow(site, true);
    }
}

static void review(struct site *site)
{
    struct server *server = site->server;
    struct site_address *address = &site->address;
    uint32_t answer_id = server->name.answer_id;
    uint32_t in_use = server->endpoint_id;
    if (address->answer_id != answer_id && address->answer_id)
        follow(site, false);
    address->answer_id = answer_id;

    /* An address from the map may mean another machine here, so it needs the mark too. */
    bool is_answer = in_use == address->agreed_id && in_use == answer_id;
    bool has_mark = address->mark == address->agreed_id && address->marked_at == in_use;
    if (address->agreed_id && (is_answer || (has_mark && !address->was_answer)))
        server->map.confirmed_id = in_use;
    address->was_answer |= is_answer && address->agreed_id;

    address->may_follow &= !server_is_confirmed(server) || !in_use;
    if (server_is_confirmed(server) && !server->down)
        address->since = clock_now();
    else
        try_other_address(site);
}

/* Under any of its aliases. */
static bool has_unconfirmed_name(const struct tracker *tracker, const struct ledger *ledger)
{
    FOR_EACH_NAMED_SITE (tracker)
        if (site->server->ledger == ledger && !server_is_confirmed(site->server))
            return true;
    return false;
}

void addresses_tick(struct tracker *tracker)
{
    FOR_EACH_SITE (tracker) {
        if (!site->is_in_map)
            site->address.agreed_id = 0;
        else if (site->server->name.is_looked_up)
            review(site);
    }
    FOR_EACH_SITE (tracker) {
        struct ledger *ledger = site->server->ledger;
        if (ledger->map.has_unconfirmed_name || !server_is_confirmed(site->server))
            ledger->map.has_unconfirmed_name = has_unconfirmed_name(tracker, ledger);
    }
}

void addresses_apply(struct tracker *tracker)
{
    FOR_EACH_NAMED_SITE (tracker) {
        struct site_address *address = &site->address;
        const char *text = text_in(tracker->map->addresses, site->server->address.text);
        uint32_t agreed_id = text ? address_id(text) : 0;
        if (!agreed_id || agreed_id != address->agreed_id)
            site->server->map.confirmed_id = 0;
        if (agreed_id != address->agreed_id) {
            struct address agreed;
            follow(site, false);
            address->agreed_id = agreed_id;
            address->was_answer = false;
            /* A start goes by its own answer, as a new one may be the reason for it. */
            address->may_follow = text && tracker->is_established &&
                                  !address_parse(&agreed, text) && agreed.port &&
                                  address_to_endpoint(&agreed, &address->agreed);
        }
    }
    addresses_tick(tracker);
}

/* Any proxy that uses that memcached would have put its mark there by now. */
static bool wants_move(const struct site *site)
{
    const struct server *server = site->server;
    const struct site_address *address = &site->address;
    if (server_is_confirmed(server) || server->endpoint_id != address->answer_id)
        return false;
    uint64_t since = MAX(address->since, server->answering_since);
    return !address->agreed_id || (!address->may_follow && site_counts(site) &&
                                   (address->was_answer || site->tracker->round_began >=
                                                               since + site->tracker->map->lease));
}

static void take_out_to_clean(struct tracker *tracker, const struct address *name)
{
    outage_add_debtor(map_take_out(tracker_edit(tracker), name), MAP_ANYBODY);
}

/*
 * A server that has had an address has to be out first. Otherwise:
 * 1. this proxy posts the move, and its write deletes a key at the new address;
 * 2. another, a round behind, reads that key at the old one.
 */
static void move(struct tracker *tracker, struct site *site)
{
    const struct address *name = &site->server->address;
    const struct outage *outage = map_outage(tracker->map, name);
    bool is_out = outage && !outage->is_repaying &&
                  outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count);
    bool had_address = site->address.agreed_id != 0;
    if (had_address && !is_out) {
        take_out_to_clean(tracker, name);
    } else if (tracker_may_step(tracker)) {
        map_set_address(tracker_edit(tracker), site->server);
        if (had_address) /* this round may have made it repay */
            take_out_to_clean(tracker, name);
    }
}

static void put_mark(const struct site *site)
{
    char key[OWN_KEY_SIZE];
    make_key(key, site);
    own_store(site->server, VERB_SET, key, (struct own_item){.flags = site->address.agreed_id},
              NULL, NULL);
}

void addresses_amend(struct tracker *tracker)
{
    /* Such a draft may have dropped a server. */
    if (!map_routes_alike(tracker_next(tracker), tracker->map))
        return;
    FOR_EACH_NAMED_SITE (tracker) {
        if (!is_poll_current(site))
            continue;
        if (wants_move(site))
            move(tracker, site);
        else if (!site_fails(site) && !site->refuses_map &&
                 site->address.mark != site->address.agreed_id)
            put_mark(site);
    }
}

void addresses_note_new(const struct tracker *tracker, struct map *map)
{
    FOR_EACH_SITE (tracker)
        if (site->is_wanted && !json_object_get(map->addresses, site->server->address.text))
            map_set_address(map, site->server);
}

void addresses_forget(struct server *server)
{
    if (server->name.followed.length > 0) {
        server_follow(server, NULL);
        domains_notify();
    }
    server->map.confirmed_id = server->endpoint_id;
}
