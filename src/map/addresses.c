#include "map/addresses.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/log.h"

/* A mark's client flags are the address's id, but for these bits, which count its renewals. */
enum { RENEWALS = 0xff };
enum { ABANDONED_LEASES = 4, POSTING_LEASES = 4 };
#define RENEWAL_AGE SECOND
#define ABANDONED_AGE (3 * SECOND)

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
    struct site_address *address = &site->address;
    uint32_t mark = reply->result == OWN_YES ? reply->flags : 0;
    if (mark != address->mark || address->marked_at != site->poll.endpoint_id)
        address->renewed_at = clock_now();
    address->mark = mark;
    address->marked_at = site->poll.endpoint_id;
    address->mark_age = clock_now() - MAX(address->renewed_at, site->server->answering_since);
}

static bool has_mark(const struct site *site, uint32_t in_use)
{
    const struct site_address *address = &site->address;
    return (address->mark | RENEWALS) == (address->agreed_id | RENEWALS) &&
           address->marked_at == in_use;
}

void addresses_poll(struct site *site)
{
    char key[OWN_KEY_SIZE];
    if (!site->server->name.is_looked_up)
        return;
    make_key(key, site);
    own_read(site->server, key, false, on_mark_read, site_retain(site));
}

/* Leaves the endpoint in use for the map's address, or else for the resolver's answer. */
static void change_over(struct site *site, bool follows)
{
    site->server->map.confirmed_id = 0;
    server_choose(site->server, follows ? &site->address.agreed : NULL);
    site->address.since = clock_now();
    domains_notify();
}

/* It then stays there whatever the resolver says, so that a move can be posted there first. */
static void confirm(struct site *site, uint32_t in_use)
{
    struct endpoint endpoint;
    server_get_endpoint(site->server, &endpoint, NULL);
    if (endpoint_id(&endpoint) != in_use)
        return;
    server_choose(site->server, &endpoint);
    site->server->map.confirmed_id = in_use;
    domains_notify();
    if (in_use != site->address.answer_id)
        log_warning(
            "server %s is used at the map's address, which this proxy's resolver does not give",
            site->server->address.text);
}

static void note_answer(struct site *site)
{
    const struct server *server = site->server;
    struct site_address *address = &site->address;
    uint32_t former = address->answer_id;
    address->answer_id = server->name.answer_id;
    if (!former || former == address->answer_id)
        return;
    bool is_in_use = address->answer_id == server->endpoint_id;
    bool is_agreed = address->answer_id == address->agreed_id;
    address->has_followed = false;
    /* Caches may take turns in giving the last address, so that has to wait for the mark to age. */
    address->has_news = !is_agreed && address->answer_id != address->former_id &&
                        (server_is_confirmed(server) ? !is_in_use : address->has_news);
    if (!is_in_use && (is_agreed || !server_is_confirmed(server)))
        change_over(site, false);
}

/* Whether the endpoint in use has had a lease to answer and to show the mark. */
static bool has_had_its_time(const struct site *site)
{
    const struct server *server = site->server;
    bool awaits_probe =
        server->down && (server->probing.is_under_way ||
                         server->probing.endpoint_version != server->endpoint_version);
    return !awaits_probe && clock_now() >= MAX(site->address.since, server->answering_since) +
                                               tracker_lease(site->tracker);
}

/* Goes back and forth between the two addresses, until one is confirmed or the name is moved. */
static void try_other_address(struct site *site, uint32_t in_use)
{
    struct site_address *address = &site->address;
    if (address->answer_id && in_use != address->answer_id) {
        if (!address->has_news && !has_had_its_time(site))
            return;
        address->has_followed = in_use == address->agreed_id;
        change_over(site, false);
    } else if (address->agreed.length > 0 && in_use != address->agreed_id &&
               has_had_its_time(site) &&
               (site->server->down || !(address->has_news || address->has_followed))) {
        address->has_news = false;
        change_over(site, true);
    }
}

static void review(struct site *site)
{
    const struct server *server = site->server;
    struct site_address *address = &site->address;
    note_answer(site);
    uint32_t in_use = server->endpoint_id;
    uint32_t chosen = server->name.chosen_id ? server->name.chosen_id : address->answer_id;
    if (chosen && chosen != in_use) /* the main thread has yet to change over */
        return;
    /* An address from the map may mean another machine here, so it needs the mark too. */
    bool is_answer = in_use == address->answer_id;
    if (address->agreed_id && !server_is_confirmed(server) &&
        ((is_answer && in_use == address->agreed_id) ||
         (has_mark(site, in_use) && !address->has_news)))
        confirm(site, in_use);

    uint64_t lease = tracker_lease(site->tracker);
    bool cannot_post =
        server->failures > 0 || clock_now() >= address->since + POSTING_LEASES * lease;
    bool fails = server->down || (address->has_news && cannot_post);
    if (!in_use || !server_is_confirmed(server) || (fails && !is_answer)) {
        try_other_address(site, in_use);
    } else if (!address->has_news) {
        address->since = clock_now();
        /* No proxy runs any more whose resolver leads there. */
        address->has_news = !is_answer && address->answer_id && has_mark(site, in_use) &&
                            address->mark_age >= ABANDONED_AGE + ABANDONED_LEASES * lease;
    }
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
            site->address = (struct site_address){.mark = site->address.mark,
                                                  .marked_at = site->address.marked_at,
                                                  .renewed_at = clock_now()};
        else if (site->server->name.is_looked_up)
            review(site);
    }
    FOR_EACH_SITE (tracker) {
        struct ledger *ledger = site->server->ledger;
        if (ledger->map.has_unconfirmed_name || !server_is_confirmed(site->server))
            ledger->map.has_unconfirmed_name = has_unconfirmed_name(tracker, ledger);
    }
}

static void take_address(struct site *site, const char *text)
{
    struct site_address *address = &site->address;
    uint32_t former = address->former_id = address->agreed_id;
    struct address agreed;
    address->agreed_id = address_id(text);
    address->has_news = address->has_followed = false;
    if (address_parse(&agreed, text) || !agreed.port ||
        !address_to_endpoint(&agreed, &address->agreed))
        address->agreed.length = 0;
    else if (former)
        log_info("server %s moves to %s", site->server->address.text, agreed.text);
    bool is_behind = former && former == site->server->name.answer_id;
    change_over(site, address->agreed.length > 0 &&
                          (is_behind || site->server->name.chosen_id == address->agreed_id));
}

void addresses_apply(struct tracker *tracker)
{
    FOR_EACH_NAMED_SITE (tracker) {
        const char *text = text_in(tracker->map->addresses, site->server->address.text);
        if (!text)
            site->server->map.confirmed_id = site->address.agreed_id = 0;
        else if (address_id(text) != site->address.agreed_id)
            take_address(site, text);
    }
    addresses_tick(tracker);
}

static bool wants_move(const struct site *site)
{
    const struct server *server = site->server;
    const struct site_address *address = &site->address;
    if (server_is_confirmed(server))
        return address->has_news;
    if (server->endpoint_id != address->answer_id)
        return false;
    return !address->agreed_id ||
           (site_counts(site) &&
            (address->has_news ||
             ((address->has_followed || !address->agreed.length) && has_had_its_time(site))));
}

static void note_answer_in(struct map *map, struct server *server)
{
    struct endpoint answer = server_get_answer(server);
    map_set_address(map, &server->address, &answer);
}

/*
 * A server that has had an address has to be out first. Otherwise:
 * 1. this proxy posts the move, and its write deletes a key at the new address;
 * 2. another, a round behind, reads that key at the old one.
 */
static void move(struct tracker *tracker, struct site *site)
{
    const struct address *name = &site->server->address;
    const struct outage *stood = map_outage(tracker->map, name);
    bool is_out =
        stood && !stood->is_repaying && outage_has_debtor(stood, MAP_ANYBODY, stood->debtor_count);
    bool had_address = site->address.agreed_id != 0;
    if (had_address && !is_out) {
        outage_add_debtor(map_take_out(tracker_edit(tracker), name), MAP_ANYBODY);
        return;
    }
    if (!tracker_may_step(tracker))
        return;
    note_answer_in(tracker_edit(tracker), site->server);
    /* Nobody stores there until it is in, so the cleaning need not wait for another step. */
    if (had_address) {
        struct outage *outage = map_outage(tracker->draft, name);
        outage->is_joining = outage->is_repaying = true;
        outage->confirmed = 0;
    }
}

/* Only a proxy whose resolver leads there renews it. */
static void keep_mark(const struct site *site)
{
    const struct site_address *address = &site->address;
    uint32_t in_use = site->server->endpoint_id;
    bool renews = in_use == address->answer_id && address->mark_age >= RENEWAL_AGE;
    if (site_fails(site) || site->refuses_map || (has_mark(site, in_use) && !renews))
        return;
    char key[OWN_KEY_SIZE];
    make_key(key, site);
    uint32_t mark = (address->agreed_id & ~(uint32_t)RENEWALS) | ((address->mark + 1) & RENEWALS);
    own_store(site->server, VERB_SET, key, (struct own_item){.flags = mark}, NULL, NULL);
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
        else
            keep_mark(site);
    }
}

void addresses_note_new(const struct tracker *tracker, struct map *map)
{
    FOR_EACH_SITE (tracker)
        if (site->is_wanted && !json_object_get(map->addresses, site->server->address.text))
            note_answer_in(map, site->server);
}

void addresses_forget(struct server *server)
{
    if (server->name.chosen_id) {
        server_choose(server, NULL);
        domains_notify();
    }
    server->map.confirmed_id = server->endpoint_id;
}
