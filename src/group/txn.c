#include "group/txn.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/session.h"

enum { PARTS_MAX = 128, SPARE_PARTS = 8 };

/* Long enough for the watch to bring the outcome, so that the same is not tried again. */
#define PAUSE (20 * MILLISECOND)
#define PAUSE_AFTER_ERROR (500 * MILLISECOND)

struct txn {
    struct etcd_compare compares[PARTS_MAX];
    size_t compare_count;
    struct etcd_op ops[PARTS_MAX];
    size_t op_count;
};

static void (*notify)(void);

void txns_start(void (*on_end)(void))
{
    notify = on_end;
}

bool attempt_is_due(const struct attempt *attempt)
{
    return !attempt->busy && clock_now() >= attempt->not_before;
}

struct txn *txn_new(void)
{
    return xcalloc(1, sizeof(struct txn));
}

bool txn_has_room(const struct txn *txn)
{
    return txn->compare_count + SPARE_PARTS < PARTS_MAX && txn->op_count + SPARE_PARTS < PARTS_MAX;
}

bool txn_is_empty(const struct txn *txn)
{
    return txn->op_count == 0;
}

__attribute__((format(printf, 1, 0))) static char *full_key(const char *format, va_list arguments)
{
    char *relative;
    allocated(vasprintf(&relative, format, arguments) < 0 ? NULL : relative);
    char *key = session_key(relative);
    free(relative);
    return key;
}

void txn_expect(struct txn *txn, int64_t revision, const char *key, ...)
{
    va_list arguments;
    va_start(arguments, key);
    txn->compares[txn->compare_count++] =
        (struct etcd_compare){full_key(key, arguments), revision, false};
    va_end(arguments);
}

void txn_expect_unchanged(struct txn *txn, const char *prefix, ...)
{
    va_list arguments;
    va_start(arguments, prefix);
    txn->compares[txn->compare_count++] =
        (struct etcd_compare){full_key(prefix, arguments), session_revision(), true};
    va_end(arguments);
}

void txn_put(struct txn *txn, json_t *value, int64_t lease, const char *key, ...)
{
    char *text = allocated(json_dumps(value, JSON_COMPACT));
    json_decref(value);
    va_list arguments;
    va_start(arguments, key);
    txn->ops[txn->op_count++] =
        (struct etcd_op){full_key(key, arguments), text, strlen(text), lease};
    va_end(arguments);
}

void txn_delete(struct txn *txn, const char *key, ...)
{
    va_list arguments;
    va_start(arguments, key);
    txn->ops[txn->op_count++] = (struct etcd_op){.key = full_key(key, arguments)};
    va_end(arguments);
}

static void on_reply(const struct etcd_reply *reply, void *context)
{
    struct attempt *attempt = context;
    *attempt = (struct attempt){
        .succeeded = !reply->error && reply->succeeded,
        .not_before = clock_refresh() + (reply->error ? PAUSE_AFTER_ERROR : PAUSE),
    };
    if (reply->error) {
        log_limited("a write to etcd failed, and will be tried again: %s", reply->error);
        session_rejoin();
    }
    notify();
}

void txn_send(struct txn *txn, struct attempt *attempt)
{
    if (txn->op_count > 0) {
        *attempt = (struct attempt){.busy = true};
        txn->compares[txn->compare_count++] = session_fence();
        etcd_txn(session_etcd(), txn->compares, txn->compare_count, txn->ops, txn->op_count,
                 on_reply, attempt);
    }
    for (size_t i = 0; i < txn->compare_count; i++)
        free((char *)txn->compares[i].key);
    for (size_t i = 0; i < txn->op_count; i++) {
        free((char *)txn->ops[i].key);
        free((char *)txn->ops[i].value);
    }
    free(txn);
}
