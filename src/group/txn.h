/*
 * A transaction on the group's keys. The group's code looks at how things stand, tries one of
 * these, and looks again later. So a failure needs no handling but a pause.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Keeps one purpose to one transaction at a time. Starts zeroed, and must outlive that one. */
struct attempt {
    bool busy;
    bool succeeded; /* the last one */
    uint64_t not_before;
};

bool attempt_is_due(const struct attempt *attempt);

struct txn;

/* `on_end` runs after each, whatever its outcome. */
void txns_start(void (*on_end)(void));

struct txn *txn_new(void);

/* Whether another few conditions and writes fit within etcd's limit. */
bool txn_has_room(const struct txn *txn);

bool txn_is_empty(const struct txn *txn);

/* Each takes its key as a format. A revision of 0 expects the key to be absent. */
#define KEY_FORMAT(at) __attribute__((format(printf, at, (at) + 1)))
void txn_expect(struct txn *txn, int64_t revision, const char *key, ...) KEY_FORMAT(3);

/* Expects that no key with this prefix has been written since this member's copy of them. */
void txn_expect_unchanged(struct txn *txn, const char *prefix, ...) KEY_FORMAT(2);

/* Takes over `value`. `lease` is 0 for a key that stays. */
void txn_put(struct txn *txn, json_t *value, int64_t lease, const char *key, ...) KEY_FORMAT(4);
void txn_delete(struct txn *txn, const char *key, ...) KEY_FORMAT(2);

/* Frees it. One that writes nothing is not sent. */
void txn_send(struct txn *txn, struct attempt *attempt);
