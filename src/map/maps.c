#include "map/maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "map/naming.h"

struct entry {
    struct domain domain;
    uint64_t last_generation; /* of a snapshot that has it */
    bool is_wanted;
    TAILQ_ENTRY(entry) entry;
};

static struct {
    TAILQ_HEAD(, entry) entries;
    struct config *config;
    json_t *pools; /* all that is wanted, mirrors too */
    struct event *notified;
    void (*on_news)(void);
} maps;

/* Declares `entry`. */
#define FOR_EACH_WANTED(entries)                                                              \
    for (struct entry *entry = TAILQ_FIRST(entries); entry; entry = TAILQ_NEXT(entry, entry)) \
        if (entry->is_wanted)

static void on_notified(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    domains_clear_eventfd();
    clock_refresh();
    maps.on_news();
}

static void name_this_proxy(const struct config *config)
{
    char host[HOST_MAX] = "";
    gethostname(host, sizeof host - 1);
    const struct address *port = &config->listen[0].address;
    if (port->port)
        snprintf(identity.name, sizeof identity.name, "%.64s:%u", host, port->port);
    else
        snprintf(identity.name, sizeof identity.name, "%.40s:%.50s", host, port->text);
    /* It goes into JSON, which takes only UTF-8. */
    for (char *byte = identity.name; *byte; byte++)
        if (*byte < ' ' || *byte > '~')
            *byte = '?';
}

void maps_start(struct event_base *base, const struct config *config, uint32_t id,
                void (*on_news)(void))
{
    TAILQ_INIT(&maps.entries);
    identity.id = id ? id : map_random_id();
    name_this_proxy(config);
    snprintf(identity.group, sizeof identity.group, "%s", config->group);
    maps.on_news = on_news;
    maps.notified =
        allocated(event_new(base, domains_open_eventfd(), EV_READ | EV_PERSIST, on_notified, NULL));
    event_add(maps.notified, NULL);
}

static void entry_free(struct entry *entry)
{
    TAILQ_REMOVE(&maps.entries, entry, entry);
    json_decref(entry->domain.wanted.pools);
    map_free(entry->domain.map);
    for (struct flush_note *note = entry->domain.lease.flush_notes, *next; note; note = next) {
        next = note->next;
        free(note);
    }
    free(entry->domain.port_pool);
    pthread_mutex_destroy(&entry->domain.mutex);
    free(entry);
}

void maps_collect(uint64_t oldest_generation)
{
    for (struct entry *entry = TAILQ_FIRST(&maps.entries), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, entry);
        if (!entry->is_wanted && entry->last_generation < oldest_generation)
            entry_free(entry);
    }
}

void maps_stop(void)
{
    FOR_EACH_WANTED (&maps.entries)
        entry->is_wanted = false;
    maps_collect(UINT64_MAX);
    event_free(maps.notified);
    domains_close_eventfd();
    json_decref(maps.pools);
    config_release(maps.config);
    maps.pools = NULL;
    maps.config = NULL;
}

static struct entry *find_entry(const char *port_pool)
{
    FOR_EACH_WANTED (&maps.entries) {
        const char *name = entry->domain.port_pool;
        if (name && port_pool ? strcmp(name, port_pool) == 0 : name == port_pool)
            return entry;
    }
    return NULL;
}

static struct entry *entry_for(const char *port_pool)
{
    struct entry *entry = find_entry(port_pool);
    if (entry)
        return entry;
    entry = xcalloc(1, sizeof *entry);
    entry->is_wanted = true;
    entry->domain.port_pool = port_pool ? xstrdup(port_pool) : NULL;
    pthread_mutex_init(&entry->domain.mutex, NULL);
    TAILQ_INSERT_TAIL(&maps.entries, entry, entry);
    return entry;
}

void maps_remember(const char *port_pool, struct map *map, uint64_t lease_until)
{
    struct domain *domain = &entry_for(port_pool)->domain;
    map_free(domain->map);
    domain->map = map;
    domain->inherited_lease = lease_until;
    domain->lease.term = domain->term = 1;
}

const struct map *maps_remembered(const char *port_pool)
{
    const struct entry *entry = find_entry(port_pool);
    return entry ? entry->domain.map : NULL;
}

static bool is_in_domain(const struct pool_config *pool, const struct domain *domain)
{
    if (config_source_of(maps.config, pool->name))
        return false;
    return domain->port_pool ? pool->port_only && strcmp(pool->name, domain->port_pool) == 0
                             : !pool->port_only;
}

static void set_wanted(struct entry *entry, bool force)
{
    struct domain *domain = &entry->domain;
    struct wanted_placement wanted = {.pools = allocated(json_array()), .is_forced = force};
    for (size_t i = 0; i < maps.config->pool_count; i++) {
        if (is_in_domain(&maps.config->pools[i], domain)) {
            json_array_append(wanted.pools, json_array_get(maps.pools, i));
            wanted.lease = MAX(wanted.lease, maps.config->pools[i].lease);
        }
    }
    entry->is_wanted = json_array_size(wanted.pools) > 0;
    pthread_mutex_lock(&domain->mutex);
    wanted.count = domain->wanted.count + 1;
    json_decref(domain->wanted.pools);
    domain->wanted = wanted;
    pthread_mutex_unlock(&domain->mutex);
}

/* Whether the domain has had that pool, which is no mirror now. A map may have an outdated name. */
static bool has_had(const struct domain *domain, const struct pool_config *pool)
{
    if (config_source_of(maps.config, pool->name))
        return false;
    if (domain->wanted.pools)
        return naming_has_pool(domain->wanted.pools, pool->name);
    return naming_has_same_pool(domain->map->current.pools,
                                json_array_get(maps.pools, (size_t)(pool - maps.config->pools)));
}

static bool keeps_a_pool(const struct domain *domain)
{
    for (size_t i = 0; i < maps.config->pool_count; i++)
        if (is_in_domain(&maps.config->pools[i], domain) && has_had(domain, &maps.config->pools[i]))
            return true;
    return false;
}

/* As other pools come and go, a pool turns `port_only` or stops being so. It keeps its map. */
static void pass_on(struct domain *domain)
{
    for (size_t i = 0; i < maps.config->pool_count && !keeps_a_pool(domain); i++) {
        const struct pool_config *heir = &maps.config->pools[i];
        struct entry *rival = find_entry(heir->port_only ? heir->name : NULL);
        if (!has_had(domain, heir) || (rival && keeps_a_pool(&rival->domain)))
            continue;
        if (rival)
            rival->is_wanted = false;
        free(domain->port_pool);
        domain->port_pool = heir->port_only ? xstrdup(heir->name) : NULL;
    }
}

void maps_want(const struct layout *layout, bool force)
{
    struct config *config = config_retain(layout->config);
    config_release(maps.config);
    maps.config = config;
    json_decref(maps.pools);
    maps.pools = placement_of(layout);
    FOR_EACH_WANTED (&maps.entries)
        pass_on(&entry->domain);
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++)
        if (!config_source_of(config, pool->name))
            entry_for(pool->port_only ? pool->name : NULL);
    FOR_EACH_WANTED (&maps.entries)
        set_wanted(entry, force);
}

bool maps_have_changed(const struct snapshot *snapshot)
{
    bool changed = !snapshot;
    for (size_t i = 0; !changed && i < snapshot->part_count; i++) {
        const struct domain_part *part = &snapshot->parts[i];
        pthread_mutex_lock(&part->domain->mutex);
        changed =
            part->term != part->domain->term || part->wanted_count != part->domain->wanted.count;
        pthread_mutex_unlock(&part->domain->mutex);
    }
    return changed;
}

struct map *maps_copy(struct domain *domain)
{
    pthread_mutex_lock(&domain->mutex);
    struct map *map = domain->map ? map_copy(domain->map) : NULL;
    pthread_mutex_unlock(&domain->mutex);
    return map;
}

/* A new reference to the map's pools under this proxy's names and settings. */
static json_t *localise(json_t *pools, struct domain_part *part)
{
    char *lack = placement_find_lack(pools, NULL);
    part->lacks_secret |= lack != NULL;
    free(lack);
    return naming_localise(pools, part->domain->wanted.pools, maps.pools,
                           part->domain->port_pool != NULL);
}

/* What a snapshot needs to know of a domain's pools. */
struct draft {
    json_t *pools;
    uint32_t change;
};

static struct draft draft_part(struct domain_part *part, struct domain *domain)
{
    pthread_mutex_lock(&domain->mutex);
    *part = (struct domain_part){.domain = domain,
                                 .lease = &domain->lease,
                                 .term = domain->term,
                                 .wanted_count = domain->wanted.count};
    struct map *map = domain->map ? map_copy(domain->map) : NULL;
    pthread_mutex_unlock(&domain->mutex);
    if (!map)
        return (struct draft){json_incref(domain->wanted.pools), 0};

    struct history *history = &part->history;
    history->phase = map->stage == MAP_DELETING ? HANDOVER_DELETING : HANDOVER_MOVING;
    history->is_switching = map->stage == MAP_LEARNING || map->stage == MAP_SWITCHING;
    for (; history->other_count < map->other_count; history->other_count++) {
        json_t *pools = localise(map->others[history->other_count].pools, part);
        history->others[history->other_count] = placement_build(pools, maps.config);
        json_decref(pools);
    }
    struct draft draft = {localise(map->current.pools, part), map->change};
    map_free(map);
    return draft;
}

static void give_leases(struct layout *layout, const struct domain_part *part, struct draft draft)
{
    for (size_t i = 0; i < json_array_size(draft.pools); i++) {
        const char *name = naming_name(json_array_get(draft.pools, i));
        struct pool *pool = &layout->pools[layout_pool_named(layout, name)->index];
        pool->lease = part->lease;
        pool->term = part->lacks_secret ? 0 : part->term;
        pool->change = draft.change;
    }
}

/* In the file's order, and then those that only a map has. A mirror is as in the file. */
static json_t *arrange(json_t *by_name)
{
    json_t *pools = allocated(json_array());
    for (size_t i = 0; i < maps.config->pool_count; i++) {
        const char *name = maps.config->pools[i].name;
        json_array_append(pools, config_source_of(maps.config, name)
                                     ? json_array_get(maps.pools, i)
                                     : json_object_get(by_name, name));
        json_object_del(by_name, name);
    }
    const char *name;
    json_t *pool;
    json_object_foreach (by_name, name, pool)
        json_array_append(pools, pool);
    return pools;
}

struct snapshot *maps_build(const struct snapshot *before)
{
    struct domain_part *parts = xcalloc(maps.config->pool_count, sizeof *parts);
    struct draft *drafts = xcalloc(maps.config->pool_count, sizeof *drafts);
    json_t *by_name = allocated(json_object());
    size_t count = 0;
    FOR_EACH_WANTED (&maps.entries) {
        entry->last_generation = before ? before->generation + 1 : 1;
        drafts[count] = draft_part(&parts[count], &entry->domain);
        for (size_t i = 0; i < json_array_size(drafts[count].pools); i++) {
            json_t *pool = json_array_get(drafts[count].pools, i);
            json_object_set(by_name, naming_name(pool), pool);
        }
        count++;
    }

    json_t *pools = arrange(by_name);
    struct layout *layout = placement_build(pools, maps.config);
    struct layout *wanted = placement_build(maps.pools, maps.config);
    for (size_t i = 0; i < count; i++) {
        give_leases(layout, &parts[i], drafts[i]);
        give_leases(wanted, &parts[i], (struct draft){parts[i].domain->wanted.pools, 0});
        json_decref(drafts[i].pools);
    }
    json_decref(pools);
    json_decref(by_name);
    free(drafts);
    return snapshot_create(before, layout, wanted, parts, count);
}

/* Under the domain's mutex. */
static bool has_lease(const struct domain *domain)
{
    return clock_now() < domain->lease.until[domain->term % 2];
}

static struct domain_report report_part(const struct domain_part *part)
{
    struct domain *domain = part->domain;
    uint64_t wanted = placement_routing_id(domain->wanted.pools, true);
    pthread_mutex_lock(&domain->mutex);
    const struct map *map = domain->map;
    struct domain_report report = {.has_lease = has_lease(domain), .status = domain->status};
    if (map) {
        report.has_map = true;
        report.is_in_force = part->term == domain->term && map->current.id == wanted &&
                             map->stage != MAP_LEARNING && map->lease == domain->wanted.lease;
        report.stage = map->stage;
        report.epoch = map->epoch;
        report.outcome = map->outcome;
    }
    pthread_mutex_unlock(&domain->mutex);
    return report;
}

struct domain_report maps_report(const struct snapshot *snapshot, const struct pool *pool)
{
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (snapshot->parts[i].lease == pool->lease)
            return report_part(&snapshot->parts[i]);
    return (struct domain_report){0};
}

bool maps_are_known(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (snapshot->parts[i].term == 0)
            return false;
    return true;
}

bool maps_are_in_force(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->part_count; i++) {
        struct domain_report report = report_part(&snapshot->parts[i]);
        if (report.has_map && !report.is_in_force)
            return false;
    }
    return true;
}

bool maps_are_leased(const struct snapshot *snapshot)
{
    bool are_leased = true;
    for (size_t i = 0; i < snapshot->part_count; i++) {
        struct domain *domain = snapshot->parts[i].domain;
        pthread_mutex_lock(&domain->mutex);
        are_leased &= snapshot->parts[i].term == domain->term && has_lease(domain);
        pthread_mutex_unlock(&domain->mutex);
    }
    return are_leased;
}

bool maps_may_have_news(uint64_t since)
{
    bool has_news = false;
    FOR_EACH_WANTED (&maps.entries) {
        has_news |= entry->domain.status_at < since;
        pthread_mutex_lock(&entry->domain.mutex);
        has_news |= entry->domain.status.has_news;
        pthread_mutex_unlock(&entry->domain.mutex);
    }
    return has_news;
}
