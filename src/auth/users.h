/* The logins of an `auth_file`. Immutable, and for any thread. It keeps no password. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* memcached's limit for `user:password`. */
enum { LOGIN_MAX = 254, USERS_MAX = 1024 };

struct users;

/* Returns NULL, or a static phrase that says what is wrong with a line. It need not end in NUL. */
const char *login_check(const char *line, size_t length);

/* NULL, with a phrase for the caller to free that quotes nothing, if `text` is not valid. */
struct users *users_parse(const char *text, char **problem);

/* These two take NULL as well. */
struct users *users_retain(struct users *users);
void users_release(struct users *users);

/*
 * 0 for a wrong login. Otherwise a number that stands for this user with this password, in any
 * file. It takes the same time whichever login matches, if any.
 */
uint64_t users_log_in(const struct users *users, const char *user, size_t user_length,
                      const char *password, size_t password_length);

bool users_have(const struct users *users, uint64_t login);
bool users_have_name(const struct users *users, const char *name);

/* The user of a login, or NULL. `users` may be NULL. */
const char *users_name(const struct users *users, uint64_t login);

/* Writes `login` and its user's other logins, and returns how many. `users` may be NULL. */
size_t users_logins_like(const struct users *users, uint64_t login, uint64_t logins[USERS_MAX]);
