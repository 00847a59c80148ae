/*
 * Calls the etcd client for test_etcd_client.py. Takes a configuration file, reads one JSON command
 * a line, and prints one JSON line for each callback. A command's `then` runs inside its callback.
 */
#include "etcd/etcd.h"

#include <dlfcn.h>
#include <event2/buffer.h>
#include <jansson.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "config/load.h"

static const char *path;
static struct event_base *base;
static json_t *unanswered; /* commands, oldest first, which is how etcd answers them */
static json_t *watch;

/* Stands in for a DNS server that never answers for `stuck.invalid`. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    while (name && strcmp(name, "stuck.invalid") == 0)
        pause();
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, req, pai);
}

static const char *text_of(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static int64_t number_of(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static struct config *load(void)
{
    struct config_report report = {0};
    struct config *config = config_load(path, &report);
    if (!config) {
        fprintf(stderr, "%s\n", report.errors[0]);
        exit(1);
    }
    config_report_free(&report);
    return config;
}

static json_t *describe_kvs(const struct etcd_reply *reply)
{
    json_t *kvs = json_array();
    for (size_t i = 0; i < reply->count; i++) {
        const struct etcd_kv *kv = &reply->kvs[i];
        if (kv->value[kv->length])
            abort();
        json_array_append_new(kvs, json_pack("{ss ss% sI sb}", "key", kv->key, "value", kv->value,
                                             kv->length, "mod_revision",
                                             (json_int_t)kv->mod_revision, "deleted", kv->deleted));
    }
    return kvs;
}

static void run(json_t *command);

static void answer(const json_t *command, const struct etcd_reply *reply)
{
    json_t *line = allocated(json_pack(
        "{sI ss? ss sI sb sb sI so}", "id", (json_int_t)number_of(command, "id"), "error",
        reply->error, "endpoint", etcd_endpoint(), "revision", (json_int_t)reply->revision,
        "succeeded", reply->succeeded, "lease_missing", reply->lease_missing, "lease",
        (json_int_t)reply->lease, "kvs", describe_kvs(reply)));
    json_dumpf(line, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(line);
    if (json_object_get(command, "then"))
        run(json_object_get(command, "then"));
}

static void on_reply(const struct etcd_reply *reply)
{
    const json_t *command = json_array_get(unanswered, 0);
    json_array_remove(unanswered, 0);
    answer(command, reply);
}

static void on_watched(const struct etcd_reply *reply)
{
    answer(watch, reply);
}

/* Returns the callback that will answer `command`. */
static etcd_callback *expect(json_t *command)
{
    json_array_append(unanswered, command);
    return on_reply;
}

static void run_write(json_t *command)
{
    struct etcd_write write = {text_of(command, "key"), text_of(command, "value"),
                               number_of(command, "lease"), number_of(command, "mod_revision"),
                               json_is_true(json_object_get(command, "or_lower"))};
    etcd_write(&write, expect(command));
}

static void run(json_t *command)
{
    const char *verb = text_of(command, "verb");
    const char *prefix = text_of(command, "prefix");
    if (strcmp(verb, "range") == 0) {
        etcd_range(prefix, expect(command));
    } else if (strcmp(verb, "write") == 0) {
        run_write(command);
    } else if (strcmp(verb, "grant") == 0) {
        etcd_grant((unsigned)number_of(command, "seconds"), expect(command));
    } else if (strcmp(verb, "keep_alive") == 0) {
        etcd_keep_alive(number_of(command, "lease"), expect(command));
    } else if (strcmp(verb, "revoke") == 0) {
        etcd_revoke(number_of(command, "lease"), expect(command));
    } else if (strcmp(verb, "watch") == 0) {
        watch = command;
        etcd_watch(prefix, number_of(command, "revision"), on_watched);
    } else if (strcmp(verb, "unwatch") == 0) {
        etcd_unwatch();
    } else if (strcmp(verb, "reconfigure") == 0) {
        struct config *config = load();
        etcd_reconfigure(config);
        config_release(config);
    } else {
        abort();
    }
}

struct input {
    struct evbuffer *bytes;
    json_t *commands; /* all so far, since callbacks point to them */
};

static void on_input(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct input *input = context;
    if (evbuffer_read(input->bytes, fd, -1) <= 0)
        event_base_loopbreak(base);
    for (char *line; (line = evbuffer_readln(input->bytes, NULL, EVBUFFER_EOL_LF)); free(line)) {
        json_t *command = allocated(json_loads(line, JSON_ALLOW_NUL, NULL));
        json_array_append_new(input->commands, command);
        run(command);
    }
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    signal(SIGPIPE, SIG_IGN);
    path = argv[1];
    base = event_base_new();
    struct config *config = load();
    unanswered = json_array();
    etcd_open(base, config);

    struct input input = {evbuffer_new(), json_array()};
    struct event *readable = event_new(base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, &input);
    event_add(readable, NULL);
    event_base_dispatch(base);

    etcd_close();
    config_release(config);
    event_free(readable);
    evbuffer_free(input.bytes);
    json_decref(unanswered);
    json_decref(input.commands);
    event_base_free(base);
    return 0;
}
