#include "backend/own.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend/link.h"
#include "base/alloc.h"

struct own_call {
    struct call call;
    struct command command;
    struct item_fields fields;
    struct server *server;
    uint32_t timeout;
    own_callback *done;
    void *context;
    char key[];
};

static void on_answered(struct call *call);

/* No trait says that it reads or writes, since no record or lease applies to it. */
static void make_command(struct own_call *own, enum verb verb, size_t length, const char *flags)
{
    own->command = command_make(verb, own->key, length, flags);
    own->command.traits &= (uint16_t) ~(TRAIT_READS | TRAIT_WRITES);
}

static struct own_call *own_call_new(struct server *server, enum verb verb, struct span key,
                                     const char *flags, own_callback *done, void *context)
{
    struct own_call *own = xmalloc(sizeof *own + key.length);
    *own = (struct own_call){.server = server,
                             .timeout = (uint32_t)current_view->snapshot->longest_timeout,
                             .done = done,
                             .context = context};
    memcpy(own->key, key.start, key.length);
    make_command(own, verb, key.length, flags);
    return own;
}

static void send_call(struct own_call *own, struct block *value)
{
    own->call = (struct call){.command = &own->command,
                              .value = value,
                              .done = on_answered,
                              .fields = &own->fields,
                              .timeout = own->timeout};
    link_send(own->server, &own->call);
}

static enum own_result result_of(const struct call *call)
{
    if (call->outcome != OUTCOME_ANSWERED)
        return call->outcome == OUTCOME_TOO_OLD ? OWN_REFUSED : OWN_FAILED;
    if (reply_is_error(call->kind))
        return OWN_REFUSED;
    bool missed = reply_is_miss(call->kind) || call->kind == REPLY_NOT_STORED ||
                  call->kind == REPLY_EXISTS || call->kind == REPLY_EX ||
                  (call->kind == REPLY_NOT_FOUND && call->command->verb == VERB_CAS);
    return missed ? OWN_NO : OWN_YES;
}

/* Returns false if there is none. Only a meta command can name a key that needs base64. */
static bool ask_in_older_form(struct own_call *own)
{
    const struct command *command = &own->command;
    if (command->base64 && !(command->traits & TRAIT_COMPARES))
        return false;
    enum verb verb = command->verb == VERB_MG ? VERB_GETS : command->base64 ? VERB_MD : VERB_DELETE;
    make_command(own, verb, command->key_length, "");
    send_call(own, NULL);
    return true;
}

static void on_answered(struct call *call)
{
    struct own_call *own = CONTAINER_OF(call, struct own_call, call);
    if (call->outcome == OUTCOME_TOO_OLD && ask_in_older_form(own))
        return;
    struct own_reply reply = {.result = result_of(call),
                              .flags = own->fields.client_flags,
                              .token = own->fields.cas,
                              .lifetime = own->fields.lifetime > 0 ? own->fields.lifetime : 0};
    if (reply.result == OWN_YES && call->reply) {
        reply.has_value = call->kind == REPLY_VALUE || call->kind == REPLY_VA;
        reply.value = (struct span){call->reply->start, block_length(call->reply)};
    }
    if (reply.has_value) {
        reply.value = span_after(reply.value, own->fields.line_length);
        reply.value.length -= strlen("\r\n");
    }
    if (own->done)
        own->done(own->context, &reply);
    block_release(&call->reply);
    block_release(&call->value);
    free(own);
}

static struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

void own_read(struct server *server, const char *key, bool with_value, own_callback *done,
              void *context)
{
    const char *flags = with_value ? " c f t v" : " c f t";
    send_call(own_call_new(server, VERB_MG, span_of(key), flags, done, context), NULL);
}

void own_store(struct server *server, enum verb verb, const char *key, struct own_item item,
               own_callback *done, void *context)
{
    verb = verb == VERB_CAS && item.token == 0 ? VERB_SET : verb;
    struct own_call *own = own_call_new(server, verb, span_of(key), "", done, context);
    own->command.traits &= (uint16_t)~TRAIT_REPEATABLE;
    own->command.client_flags = item.flags;
    own->command.exptime = item.lifetime;
    own->command.number = item.token;
    own->command.value_length = (uint32_t)item.value.length;
    struct block *value = block_new(item.value.length + strlen("\r\n"));
    if (item.value.length > 0)
        block_append(&value, item.value.start, item.value.length);
    block_append(&value, "\r\n", strlen("\r\n"));
    send_call(own, value);
}

void own_send(struct server *server, enum verb verb, const char *key, own_callback *done,
              void *context)
{
    send_call(own_call_new(server, verb, span_of(key), "", done, context), NULL);
}

void own_delete_version(struct server *server, struct span key, uint64_t token, own_callback *done,
                        void *context)
{
    struct own_call *own = own_call_new(server, VERB_MD, key, "", done, context);
    own->command.traits |= TRAIT_OWN | (token ? TRAIT_COMPARES : 0);
    own->command.number = token;
    send_call(own, NULL);
}

struct span own_statistic(struct span stats, const char *name)
{
    char start[64];
    size_t length = (size_t)snprintf(start, sizeof start, "STAT %s ", name);
    const char *found = stats.length ? memmem(stats.start, stats.length, start, length) : NULL;
    if (!found)
        return (struct span){"", 0};
    struct span rest = span_after(stats, (size_t)(found - stats.start) + length);
    const char *end = memchr(rest.start, '\r', rest.length);
    return (struct span){rest.start, end ? (size_t)(end - rest.start) : 0};
}
