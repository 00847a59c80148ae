#include "auth/users.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

struct digest {
    uint64_t words[crypto_generichash_BYTES / sizeof(uint64_t)];
};

struct users {
    _Atomic unsigned references;
    size_t count;
    struct digest *logins;
    char **names;
};

static struct digest digest_of(const char *user, size_t user_length, const char *password,
                               size_t password_length)
{
    struct digest digest;
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof digest);
    crypto_generichash_update(&state, (const unsigned char *)&user_length, sizeof user_length);
    crypto_generichash_update(&state, (const unsigned char *)user, user_length);
    crypto_generichash_update(&state, (const unsigned char *)password, password_length);
    crypto_generichash_final(&state, (unsigned char *)digest.words, sizeof digest);
    return digest;
}

static uint64_t number_of(const struct digest *digest)
{
    return digest->words[0] | 1;
}

const char *login_check(const char *line, size_t length)
{
    const char *colon = memchr(line, ':', length);
    if (!colon || colon == line || colon == line + length - 1)
        return "is not user:password";
    if (length > LOGIN_MAX)
        return "is longer than 254 bytes";
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)line[i] <= ' ')
            return "holds a space or a control character, which a text login cannot carry";
    return NULL;
}

static const char *add_login(struct users *users, const char *line, size_t length)
{
    const char *fault = login_check(line, length);
    if (fault)
        return fault;
    if (users->count == USERS_MAX)
        return "is past the 1024 logins that a file may hold";
    size_t user_length = strcspn(line, ":");
    users->logins = xreallocarray(users->logins, users->count + 1, sizeof *users->logins);
    users->names = xreallocarray(users->names, users->count + 1, sizeof *users->names);
    users->names[users->count] = allocated(strndup(line, user_length));
    users->logins[users->count++] =
        digest_of(line, user_length, line + user_length + 1, length - user_length - 1);
    return NULL;
}

struct users *users_parse(const char *text, char **problem)
{
    struct users *users = users_retain(xcalloc(1, sizeof *users));
    *problem = NULL;
    for (int number = 1; *text && !*problem; number++) {
        size_t span = strcspn(text, "\n");
        size_t length = span - (span > 0 && text[span - 1] == '\r');
        /* memcached would take `#user:password` for a login, where an operator means none. */
        const char *fault = length > 0 && *text != '#' ? add_login(users, text, length) : NULL;
        if (fault)
            *problem = xasprintf("has a bad line %d: it %s", number, fault);
        text += span + (text[span] != '\0');
    }
    if (!*problem && users->count == 0)
        *problem = xstrdup("holds no user:password line, so no client could log in");
    if (!*problem)
        return users;
    users_release(users);
    return NULL;
}

struct users *users_retain(struct users *users)
{
    if (users)
        users->references++;
    return users;
}

void users_release(struct users *users)
{
    if (!users || --users->references > 0)
        return;
    for (size_t i = 0; i < users->count; i++)
        free(users->names[i]);
    free(users->names);
    free(users->logins);
    free(users);
}

uint64_t users_log_in(const struct users *users, const char *user, size_t user_length,
                      const char *password, size_t password_length)
{
    struct digest given = digest_of(user, user_length, password, password_length);
    bool found = false;
    for (size_t i = 0; i < users->count; i++)
        found |= sodium_memcmp(&given, &users->logins[i], sizeof given) == 0;
    return found ? number_of(&given) : 0;
}

bool users_have(const struct users *users, uint64_t login)
{
    return users_name(users, login) != NULL;
}

bool users_have_name(const struct users *users, const char *name)
{
    for (size_t i = 0; i < users->count; i++)
        if (strcmp(users->names[i], name) == 0)
            return true;
    return false;
}

const char *users_name(const struct users *users, uint64_t login)
{
    for (size_t i = 0; users && i < users->count; i++)
        if (number_of(&users->logins[i]) == login)
            return users->names[i];
    return NULL;
}

size_t users_logins_like(const struct users *users, uint64_t login, uint64_t logins[USERS_MAX])
{
    const char *name = users_name(users, login);
    size_t count = 0;
    if (!name)
        logins[count++] = login;
    for (size_t i = 0; name && i < users->count; i++)
        if (strcmp(users->names[i], name) == 0)
            logins[count++] = number_of(&users->logins[i]);
    return count;
}
