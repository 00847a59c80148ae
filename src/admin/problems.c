#include "admin/problems.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "admin/daemon_status.h"
#include "base/json.h"

enum { NAMED_MAX = 8 };

enum severity { CRITICAL, WARNING, INFO, SEVERITY_COUNT };

struct findings {
    json_t *lists[SEVERITY_COUNT];
    const char *pool; /* that is being looked at, or NULL */
    bool has_group_problem;
};

/* Returns the entry, borrowed. Its parts come from JSON strings, so it is UTF-8 too. */
__attribute__((format(printf, 4, 5))) static json_t *
add(struct findings *findings, enum severity severity, const char *kind, const char *format, ...)
{
    static const char *const names[] = {"critical", "warning", "info"};
    va_list values;
    va_start(values, format);
    json_t *text = json_vsprintf(format, values);
    va_end(values);
    json_t *entry = allocated(json_pack("{s:s, s:s, s:o, s:s*}", "severity", names[severity],
                                        "kind", kind, "text", text, "pool", findings->pool));
    /* Pools that share a map say the same of its change. */
    FOR_EACH_ELEMENT (earlier, findings->lists[severity]) {
        if (json_equal(json_object_get(earlier, "text"), text)) {
            json_decref(entry);
            return earlier;
        }
    }
    json_array_append_new(findings->lists[severity], entry);
    return entry;
}

/* "Server a (ADDRESS) of pool p is", or "9 servers of pool p (a, b and 7 more) are". */
static char *name_servers(const json_t *servers, const char *pool)
{
    size_t count = json_array_size(servers);
    const char *name = words_in(json_array_get(servers, 0), "name");
    const char *address = words_in(json_array_get(servers, 0), "address");
    if (count == 1 && strcmp(name, address) == 0)
        return xasprintf("Server %s of pool %s is", name, pool);
    if (count == 1)
        return xasprintf("Server %s (%s) of pool %s is", name, address, pool);

    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    fprintf(out, "%zu servers of pool %s (%s", count, pool, name);
    for (size_t i = 1; i < MIN(count, NAMED_MAX); i++)
        fprintf(out, ", %s", words_in(json_array_get(servers, i), "name"));
    if (count > NAMED_MAX)
        fprintf(out, " and %zu more", count - NAMED_MAX);
    fputs(") are", out);
    fclose(out);
    return text;
}

/* Servers of which the same is said share one entry. `crowds` has an array for each `predicate`. */
static void gather(json_t *crowds, json_t *server, const char *predicate)
{
    if (!json_object_get(crowds, predicate))
        put(crowds, predicate, json_array());
    json_array_append(json_object_get(crowds, predicate), server);
}

/* Takes over `crowds`. */
static void add_crowds(struct findings *findings, enum severity severity, const char *kind,
                       json_t *crowds)
{
    const char *predicate;
    json_t *servers;
    json_object_foreach (crowds, predicate, servers) {
        char *subject = name_servers(servers, findings->pool);
        const char *symptom = json_array_size(servers) == 1 && strcmp(kind, "server_degraded") == 0
                                  ? words_in(json_array_get(servers, 0), "symptom")
                                  : "";
        json_t *entry = add(findings, severity, kind, "%s %s%s%s", subject, predicate,
                            *symptom ? ": " : "", symptom);
        free(subject);
        json_t *names = json_array();
        json_t *addresses = json_array();
        json_int_t since = integer_in(json_array_get(servers, 0), "since");
        FOR_EACH_ELEMENT (server, servers) {
            json_array_append(names, json_object_get(server, "name"));
            json_array_append(addresses, json_object_get(server, "address"));
            since = MIN(since, integer_in(server, "since"));
        }
        put(entry, "servers", names);
        put(entry, "addresses", addresses);
        if (strcmp(kind, "server_down") == 0)
            put(entry, "since", json_integer(since));
    }
    json_decref(crowds);
}

/* The element of `array` that has the same address as `like`, or NULL. */
static const json_t *find_address(const json_t *array, const json_t *like)
{
    FOR_EACH_ELEMENT (element, array)
        if (json_equal(json_object_get(element, "address"), json_object_get(like, "address")))
            return element;
    return NULL;
}

/* `servers` are the pool's own, and those that a change removes or adds. */
static void check_servers(struct findings *findings, const json_t *pool, const json_t *servers)
{
    json_t *down = json_object();
    json_t *unread = json_object();
    json_t *degraded = json_object();
    json_t *leaving = json_object();
    json_t *refilling = json_object();
    FOR_EACH_ELEMENT (server, servers) {
        const json_t *is_safe = json_object_get(server, "safe_to_switch_off");
        const char *health = words_in(server, "health");
        const char *cause = words_in(server, "cause");
        bool is_down = strcmp(health, "down") == 0 || strcmp(health, "unresolved") == 0;
        const json_t *wait =
            find_address(json_object_get(json_object_get(pool, "change"), "waiting_for"), server);
        /* One that a change adds is not read yet anyway, and a wait for it has its own problem. */
        if (!is_safe && (wait || strcmp(health, "withheld") == 0))
            continue;
        if (text_in(server, "degraded") && !json_is_true(is_safe))
            gather(degraded, server, text_in(server, "degraded"));
        if (json_is_true(is_safe)) {
            gather(leaving, server, is_down ? "off, and not needed" : "safe to switch off");
        } else if (*cause) {
            char *predicate = xasprintf(
                "%s%s: %s%s%s", json_is_false(is_safe) ? "still needed, but " : "",
                is_down ? "down" : "not read", cause, wait && json_is_false(is_safe) ? ". It " : "",
                wait && json_is_false(is_safe) ? words_in(wait, "reason") : "");
            gather(is_down ? down : unread, server, predicate);
            free(predicate);
        } else if (json_is_false(is_safe)) {
            gather(leaving, server, "still needed: do not switch off yet");
        } else if (json_is_number(json_object_get(server, "refilling"))) {
            char *predicate =
                xasprintf("being refilled, %.0f%% done: restart no other server yet",
                          100 * json_number_value(json_object_get(server, "refilling")));
            gather(refilling, server, predicate);
            free(predicate);
        }
    }
    add_crowds(findings, WARNING, "server_down", down);
    add_crowds(findings, WARNING, "server_unread", unread);
    add_crowds(findings, WARNING, "server_degraded", degraded);
    add_crowds(findings, WARNING, "refilling", refilling);
    add_crowds(findings, INFO, "switch_off", leaving);
}

static void check_outcome(struct findings *findings, const json_t *outcome)
{
    FOR_EACH_ELEMENT (warning, json_object_get(outcome, "warnings"))
        add(findings, WARNING, "handover", "Hand-over of pool %s: %s", findings->pool,
            json_string_value(warning));
}

static void check_handover(struct findings *findings, const json_t *pool)
{
    const json_t *handover = json_object_get(pool, "handover");
    const json_t *progress = json_object_get(handover, "progress");
    const json_t *last = json_object_get(pool, "last_handover");
    if (json_is_number(progress) && !flag_in(handover, "finished"))
        add(findings, INFO, "handover", "Hand-over of pool %s is %d%% done", findings->pool,
            (int)(100 * json_number_value(progress)));
    check_outcome(findings, handover);
    if (!flag_in(last, "reloaded_since"))
        check_outcome(findings, last);
}

char *problems_phrase_wait(const json_t *wait)
{
    const char *reason = words_in(wait, "reason");
    const char *name = words_in(wait, "server");
    if (!*name)
        return xasprintf("proxy %s, which %s", words_in(wait, "proxy"), reason);
    if (strcmp(name, words_in(wait, "address")) == 0)
        return xasprintf("server %s, which %s", name, reason);
    return xasprintf("server %s (%s), which %s", name, words_in(wait, "address"), reason);
}

/* Proxies that are awaited for one reason share a phrase, which is the same for each of them. */
static char *phrase_like_waits(const json_t *awaited, const json_t *wait)
{
    char *names = NULL;
    size_t count = 0;
    FOR_EACH_ELEMENT (other, awaited) {
        if (!text_in(other, "proxy") ||
            strcmp(words_in(other, "reason"), words_in(wait, "reason")) != 0)
            continue;
        char *earlier = names;
        names =
            xasprintf("%s%s%s", count ? earlier : "", count ? ", " : "", text_in(other, "proxy"));
        free(earlier);
        count++;
    }
    char *phrase = count > 1 ? xasprintf("%zu proxies (%s), each of which %s", count, names,
                                         words_in(wait, "reason"))
                             : problems_phrase_wait(wait);
    free(names);
    return phrase;
}

/* Any file differs from the map until its change begins. That is a fault only if files conflict. */
static void check_change(struct findings *findings, const json_t *pool)
{
    const json_t *change = json_object_get(pool, "change");
    const json_t *awaited = json_object_get(change, "waiting_for");
    FOR_EACH_ELEMENT (wait, awaited) {
        /* The problem of a removed server that fails has the remedy already. */
        if (text_in(
                find_address(json_object_get(json_object_get(pool, "handover"), "removed"), wait),
                "cause"))
            continue;
        char *phrase = phrase_like_waits(awaited, wait);
        if (*words_in(wait, "proxy") && flag_in(pool, "file_differs"))
            add(findings, WARNING, "file_differs",
                "A change waits for %s. This proxy's file differs from the map, which it routes by",
                phrase);
        else
            add(findings, WARNING, "change_waits", "%s waits for %s",
                flag_in(change, "in_force") && !json_is_object(json_object_get(pool, "handover"))
                    ? "A server's return"
                    : "A change",
                phrase);
        free(phrase);
    }
    if (integer_in(change, "waiting_for_more") > 0)
        add(findings, WARNING, "change_waits", "A change waits for %lld more",
            integer_in(change, "waiting_for_more"));
    if (*words_in(pool, "awaited_by") && !findings->has_group_problem)
        add(findings, WARNING, "change_held_up",
            "Proxy %s has another file, and its change waits for this proxy: give both the same",
            words_in(pool, "awaited_by"));
    if (json_is_object(change) && json_array_size(awaited) == 0 &&
        strcmp(words_in(change, "step"), "moving") != 0)
        add(findings, INFO, "change", "A change is under way, at the step `%s`",
            words_in(change, "step"));
}

static void check_pool(struct findings *findings, const json_t *pool)
{
    findings->pool = words_in(pool, "name");
    bool is_mirror = *words_in(pool, "mirror_of");
    if (!flag_in(pool, "ready"))
        add(findings, is_mirror ? WARNING : CRITICAL, "pool_down", "Pool %s has no live server",
            findings->pool);
    else if (*words_in(pool, "refusal"))
        add(findings, CRITICAL, "refusal", "This proxy cannot serve pool %s: %s", findings->pool,
            words_in(pool, "refusal"));
    check_change(findings, pool);

    const json_t *handover = json_object_get(pool, "handover");
    const json_t *last = json_object_get(pool, "last_handover");
    json_t *servers = json_copy(json_object_get(pool, "servers"));
    json_array_extend(servers, json_object_get(handover, "removed"));
    json_array_extend(servers, json_object_get(handover, "joining"));
    json_array_extend(servers, json_object_get(pool, "proposed"));
    if (!flag_in(last, "reloaded_since"))
        json_array_extend(servers, json_object_get(last, "removed"));
    check_servers(findings, pool, servers);
    json_decref(servers);
    check_handover(findings, pool);

    const json_t *mirror = json_object_get(pool, "mirror");
    if (*words_in(mirror, "cause"))
        add(findings, INFO, "mirror", "Mirror %s of pool %s is sent nothing: %s",
            words_in(mirror, "pool"), findings->pool, words_in(mirror, "cause"));
    findings->pool = NULL;
}

static void check_reload(struct findings *findings, const json_t *reload)
{
    if (json_is_object(reload) && !flag_in(reload, "ok")) {
        const char *errors = words_in(reload, "message");
        int length = (int)strcspn(errors, "\n");
        json_t *entry = add(
            findings, WARNING, "reload_failed", "The last %s%.*s%s",
            strstr(errors, UPGRADE_FAILED) == errors ? "" : "reload failed, and changed nothing: ",
            length, errors, errors[length] ? " (and more)" : "");
        json_object_set(entry, "since", json_object_get(reload, "at"));
    }
    const json_t *warnings = json_object_get(reload, "warnings");
    size_t count = json_array_size(warnings);
    for (size_t i = 0; i < MIN(count, NAMED_MAX); i++)
        add(findings, WARNING, "reload_warning", "The last reload warned: %s%s",
            json_string_value(json_array_get(warnings, i)),
            i + 1 == NAMED_MAX && count > NAMED_MAX ? " (and more)" : "");
}

static void check_group(struct findings *findings, const json_t *group)
{
    if (!json_is_object(group))
        return;
    const char *error = words_in(group, "etcd_error");
    if (!flag_in(group, "connected"))
        add(findings, WARNING, "group",
            "etcd is out of reach (%s): to change the servers meanwhile, edit every file and "
            "reload",
            *error ? error : "no answer yet");
    if (*words_in(group, "problem"))
        add(findings, CRITICAL, "group", "This proxy cannot take up the group's placement: %s",
            words_in(group, "problem"));
    if (flag_in(group, "file_differs"))
        add(findings, WARNING, "group",
            "This proxy's file differs from the group's placement, which it routes by");
}

static void check_process(struct findings *findings, const json_t *ring)
{
    if (flag_in(ring, "stuck"))
        add(findings, CRITICAL, "stuck", "A worker is stuck, and its clients get no answers");
    if (flag_in(ring, "draining"))
        add(findings, WARNING, "draining", "The proxy is draining, and will stop");
    if (flag_in(ring, "state_failed"))
        add(findings, WARNING, "state",
            "state_dir cannot be written, so a restart would forget missed writes");
}

void problems_add(json_t *ring)
{
    struct findings findings = {.lists = {json_array(), json_array(), json_array()}};
    /* That is why its file holds a change up. */
    const json_t *group = json_object_get(ring, "group");
    findings.has_group_problem = *words_in(group, "problem") || *words_in(group, "etcd_error");
    check_process(&findings, ring);
    FOR_EACH_ELEMENT (pool, json_object_get(ring, "pools"))
        check_pool(&findings, pool);
    check_reload(&findings, json_object_get(ring, "last_reload"));
    check_group(&findings, group);

    json_array_extend(findings.lists[CRITICAL], findings.lists[WARNING]);
    json_decref(findings.lists[WARNING]);
    put(ring, "problems", findings.lists[CRITICAL]);
    put(ring, "notices", findings.lists[INFO]);
}
