#include "admin/problems.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { NAMED_MAX = 8 };

enum severity { CRITICAL, WARNING, INFO, SEVERITY_COUNT };

struct findings {
    json_t *lists[SEVERITY_COUNT];
    const char *pool; /* that is being looked at, or NULL */
    json_t *changes;  /* that have been looked at */
    bool has_group_problem;
};

static const char *text_at(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static bool flag_at(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

static json_int_t integer_at(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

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
    json_array_append_new(findings->lists[severity], entry);
    return entry;
}

/* "Server a (ADDRESS) of pool p is", or "9 servers of pool p (a, b and 7 more) are". */
static char *name_servers(const json_t *servers, const char *pool)
{
    size_t count = json_array_size(servers);
    const char *name = text_at(json_array_get(servers, 0), "name");
    const char *address = text_at(json_array_get(servers, 0), "address");
    if (count == 1 && strcmp(name, address) == 0)
        return xasprintf("Server %s of pool %s is", name, pool);
    if (count == 1)
        return xasprintf("Server %s (%s) of pool %s is", name, address, pool);

    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    fprintf(out, "%zu servers of pool %s (%s", count, pool, name);
    for (size_t i = 1; i < MIN(count, NAMED_MAX); i++)
        fprintf(out, ", %s", text_at(json_array_get(servers, i), "name"));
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
        json_object_set_new(crowds, predicate, json_array());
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
        json_t *entry = add(findings, severity, kind, "%s %s", subject, predicate);
        free(subject);
        json_t *names = json_array();
        json_t *addresses = json_array();
        json_int_t since = integer_at(json_array_get(servers, 0), "since");
        for (size_t i = 0; i < json_array_size(servers); i++) {
            json_array_append(names, json_object_get(json_array_get(servers, i), "name"));
            json_array_append(addresses, json_object_get(json_array_get(servers, i), "address"));
            since = MIN(since, integer_at(json_array_get(servers, i), "since"));
        }
        json_object_set_new(entry, "servers", names);
        json_object_set_new(entry, "addresses", addresses);
        if (strcmp(kind, "server_down") == 0)
            json_object_set_new(entry, "since", json_integer(since));
    }
    json_decref(crowds);
}

static bool is_awaited(const json_t *pool, const json_t *server)
{
    size_t index;
    const json_t *wait;
    json_array_foreach (json_object_get(json_object_get(pool, "change"), "waiting_for"), index,
                        wait)
        if (strcmp(text_at(wait, "address"), text_at(server, "address")) == 0)
            return true;
    return false;
}

/* `servers` are the pool's own, and those that a change removes or adds. */
static void check_servers(struct findings *findings, const json_t *pool, const json_t *servers)
{
    json_t *down = json_object();
    json_t *unread = json_object();
    json_t *leaving = json_object();
    size_t index;
    json_t *server;
    json_array_foreach (servers, index, server) {
        const json_t *is_safe = json_object_get(server, "safe_to_switch_off");
        const char *health = text_at(server, "health");
        const char *cause = text_at(server, "cause");
        bool is_down = strcmp(health, "down") == 0 || strcmp(health, "unresolved") == 0;
        /* One that owns no keys harms only the change, whose problem has the remedy. */
        if (!json_object_get(server, "share") && *cause && is_awaited(pool, server))
            continue;
        if (json_is_true(is_safe)) {
            gather(leaving, server, is_down ? "off, and not needed" : "safe to switch off");
        } else if (*cause) {
            char *predicate =
                xasprintf("%s%s: %s", json_is_false(is_safe) ? "still needed, but " : "",
                          is_down ? "down" : "not read", cause);
            gather(is_down ? down : unread, server, predicate);
            free(predicate);
        } else if (json_is_false(is_safe)) {
            gather(leaving, server, "still needed: do not switch off yet");
        }
    }
    add_crowds(findings, WARNING, "server_down", down);
    add_crowds(findings, WARNING, "server_unread", unread);
    add_crowds(findings, INFO, "switch_off", leaving);
}

static void check_outcome(struct findings *findings, const json_t *outcome)
{
    size_t index;
    const json_t *warning;
    json_array_foreach (json_object_get(outcome, "warnings"), index, warning)
        add(findings, WARNING, "handover", "Hand-over of pool %s: %s", findings->pool,
            json_string_value(warning));
}

static void check_handover(struct findings *findings, const json_t *pool)
{
    const json_t *handover = json_object_get(pool, "handover");
    const json_t *progress = json_object_get(handover, "progress");
    const json_t *last = json_object_get(pool, "last_handover");
    if (json_is_number(progress) && !flag_at(handover, "finished"))
        add(findings, INFO, "handover", "Hand-over of pool %s is %d%% done", findings->pool,
            (int)(100 * json_number_value(progress)));
    const json_t *refusing =
        json_object_get(json_object_get(handover, "sweep"), "servers_refusing");
    if (json_integer_value(refusing) > 0)
        add(findings, WARNING, "handover",
            "Hand-over of pool %s: the sweep is stuck, since %lld of its servers will not list "
            "keys with `lru_crawler metadump`. The log names them",
            findings->pool, json_integer_value(refusing));
    check_outcome(findings, handover);
    if (!flag_at(last, "reloaded_since"))
        check_outcome(findings, last);
}

char *problems_phrase_wait(const json_t *wait)
{
    const char *reason = text_at(wait, "reason");
    const char *name = text_at(wait, "server");
    if (!*name)
        return xasprintf("proxy %s, which %s", text_at(wait, "proxy"), reason);
    if (strcmp(name, text_at(wait, "address")) == 0)
        return xasprintf("server %s, which %s", name, reason);
    return xasprintf("server %s (%s), which %s", name, text_at(wait, "address"), reason);
}

/* Any file differs from the map until its change begins. That is a fault only if files conflict. */
static void check_change(struct findings *findings, const json_t *pool)
{
    const json_t *change = json_object_get(pool, "change");
    const json_t *awaited = json_object_get(change, "waiting_for");
    size_t index;
    const json_t *wait;
    json_array_foreach (awaited, index, wait) {
        char *phrase = problems_phrase_wait(wait);
        if (*text_at(wait, "proxy") && flag_at(pool, "file_differs"))
            add(findings, WARNING, "file_differs",
                "A change waits for %s. Until then this proxy routes by the map, not by its file",
                phrase);
        else
            add(findings, WARNING, "change_waits", "A change waits for %s", phrase);
        free(phrase);
    }
    if (integer_at(change, "waiting_for_more") > 0)
        add(findings, WARNING, "change_waits", "A change waits for %lld more",
            integer_at(change, "waiting_for_more"));
    if (*text_at(pool, "awaited_by") && !findings->has_group_problem)
        add(findings, WARNING, "change_held_up",
            "Proxy %s has another file, and its change waits for this proxy: give both the same",
            text_at(pool, "awaited_by"));
    if (json_is_object(change) && json_array_size(awaited) == 0 &&
        strcmp(text_at(change, "step"), "moving") != 0)
        add(findings, INFO, "change", "A change is under way, at the step `%s`",
            text_at(change, "step"));
}

/* Pools that share a map say the same of it, which is reported once. */
static bool is_first_of_map(struct findings *findings, const json_t *pool)
{
    json_t *facts =
        json_pack("[O, O]", json_object_get(pool, "change"), json_object_get(pool, "awaited_by"));
    for (size_t i = 0; i < json_array_size(findings->changes); i++) {
        if (json_equal(json_array_get(findings->changes, i), facts)) {
            json_decref(facts);
            return false;
        }
    }
    json_array_append_new(findings->changes, facts);
    return true;
}

static void check_pool(struct findings *findings, const json_t *pool)
{
    findings->pool = text_at(pool, "name");
    bool is_mirror = *text_at(pool, "mirror_of");
    if (!flag_at(pool, "ready"))
        add(findings, is_mirror ? WARNING : CRITICAL, "pool_down", "Pool %s has no live server",
            findings->pool);
    else if (*text_at(pool, "refusal"))
        add(findings, CRITICAL, "refusal", "This proxy cannot serve pool %s: %s", findings->pool,
            text_at(pool, "refusal"));
    if (is_first_of_map(findings, pool))
        check_change(findings, pool);

    const json_t *handover = json_object_get(pool, "handover");
    const json_t *last = json_object_get(pool, "last_handover");
    json_t *servers = json_copy(json_object_get(pool, "servers"));
    json_array_extend(servers, json_object_get(handover, "removed"));
    json_array_extend(servers, json_object_get(handover, "joining"));
    json_array_extend(servers, json_object_get(pool, "proposed"));
    if (!flag_at(last, "reloaded_since"))
        json_array_extend(servers, json_object_get(last, "removed"));
    check_servers(findings, pool, servers);
    json_decref(servers);
    check_handover(findings, pool);

    const json_t *mirror = json_object_get(pool, "mirror");
    if (*text_at(mirror, "cause"))
        add(findings, INFO, "mirror", "Mirror %s of pool %s is sent nothing: %s",
            text_at(mirror, "pool"), findings->pool, text_at(mirror, "cause"));
    findings->pool = NULL;
}

static void check_reload(struct findings *findings, const json_t *reload)
{
    if (json_is_object(reload) && !flag_at(reload, "ok")) {
        const char *errors = text_at(reload, "message");
        int length = (int)strcspn(errors, "\n");
        json_t *entry = add(findings, WARNING, "reload_failed",
                            "The last reload failed, and changed nothing: %.*s%s", length, errors,
                            errors[length] ? " (and more)" : "");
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
    const char *error = text_at(group, "etcd_error");
    if (!flag_at(group, "connected"))
        add(findings, WARNING, "group", "etcd is out of reach, so changes wait: %s",
            *error ? error : "no answer yet");
    if (*text_at(group, "problem"))
        add(findings, CRITICAL, "group", "This proxy cannot take up the group's placement: %s",
            text_at(group, "problem"));
    if (flag_at(group, "file_differs"))
        add(findings, WARNING, "group",
            "This proxy's file differs from the group's placement, which it routes by");
}

static void check_process(struct findings *findings, const json_t *ring)
{
    if (flag_at(ring, "stuck"))
        add(findings, CRITICAL, "stuck", "A worker is stuck, and its clients get no answers");
    if (flag_at(ring, "draining"))
        add(findings, WARNING, "draining", "The proxy is draining, and will stop");
    if (flag_at(ring, "state_failed"))
        add(findings, WARNING, "state",
            "state_dir cannot be written, so a restart would forget missed writes");
}

void problems_add(json_t *ring)
{
    struct findings findings = {.lists = {json_array(), json_array(), json_array()},
                                .changes = json_array()};
    /* That is why its file holds a change up. */
    const json_t *group = json_object_get(ring, "group");
    findings.has_group_problem = *text_at(group, "problem") || *text_at(group, "etcd_error");
    check_process(&findings, ring);
    size_t index;
    const json_t *pool;
    json_array_foreach (json_object_get(ring, "pools"), index, pool)
        check_pool(&findings, pool);
    check_reload(&findings, json_object_get(ring, "last_reload"));
    check_group(&findings, group);
    json_decref(findings.changes);

    json_array_extend(findings.lists[CRITICAL], findings.lists[WARNING]);
    json_decref(findings.lists[WARNING]);
    json_object_set_new(ring, "problems", findings.lists[CRITICAL]);
    json_object_set_new(ring, "notices", findings.lists[INFO]);
}
