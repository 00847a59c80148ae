#include "detect/names.h"

#include <stdio.h>

#include "base/alloc.h"

enum host { HOST_GIVEN, HOST_IP, HOST_SHORT, HOST_COUNT };
enum form { FORM_DEFAULT, FORM_WITH_PORT, FORM_ALONE, FORM_JAVA, FORM_COUNT };
enum numbering { FROM_ONE, FROM_ZERO, TWO_DIGITS, LETTERS, NUMBERING_COUNT };

static const char *const stems[] = {"server",   "cache", "node",  "memcached",
                                    "memcache", "mc",    "shard", ""};
static const char *const separators[] = {"", "-", "_"};

static struct address spell_host(const struct address *given, const struct address *ip,
                                 enum host host)
{
    struct address spelt = host == HOST_IP ? *ip : *given;
    if (host != HOST_SHORT)
        return spelt;
    if (strcmp(given->host, "127.0.0.1") == 0)
        strcpy(spelt.host, "localhost");
    else if (strcmp(given->host, ip->host) != 0)
        spelt.host[strcspn(spelt.host, ".")] = '\0';
    else
        return spelt;
    snprintf(spelt.text, sizeof spelt.text, "%s:%u", spelt.host, spelt.port);
    return spelt;
}

static char *spell(enum distribution distribution, const struct address *address,
                   const struct address *ip, enum form form)
{
    switch (form) {
    case FORM_WITH_PORT: /* libmemcached ends a socket's path with :0 */
        return xasprintf("%s:%u", address->host, address->port);
    case FORM_ALONE:
        return xstrdup(address->host);
    case FORM_JAVA: /* as an InetSocketAddress prints itself */
        return xasprintf("%s/%s:%u", strcmp(address->host, ip->host) != 0 ? address->host : "",
                         ip->host, ip->port);
    default:
        return config_default_name(distribution, address);
    }
}

bool names_spell(struct guess *guess, const struct sample *sample, size_t index)
{
    if (index / FORM_COUNT >= HOST_COUNT)
        return false;
    for (size_t i = 0; i < guess->count; i++) {
        const struct server_config *server = &sample->pool->servers[i];
        const struct address *ip = &sample->servers[i].ip;
        struct address spelt = spell_host(&server->address, ip, (enum host)(index / FORM_COUNT));
        if (!server->name)
            guess_set_name(guess, i,
                           spell(guess->rules.distribution, &spelt, ip, index % FORM_COUNT));
    }
    return true;
}

bool names_number(struct guess *guess, size_t index)
{
    enum numbering numbering = index % NUMBERING_COUNT;
    index /= NUMBERING_COUNT;
    size_t stem = index / ARRAY_LENGTH(separators);
    const char *separator = separators[index % ARRAY_LENGTH(separators)];
    if (stem >= ARRAY_LENGTH(stems) || (!*stems[stem] && *separator))
        return false;
    guess->is_numbered = true;
    for (size_t i = 0; i < guess->count; i++)
        guess_set_name(guess, i,
                       numbering == LETTERS && i <= 'z' - 'a'
                           ? xasprintf("%s%s%c", stems[stem], separator, 'a' + (int)i)
                           : xasprintf("%s%s%0*zu", stems[stem], separator,
                                       numbering == TWO_DIGITS ? 2 : 1,
                                       i + (numbering != FROM_ZERO)));
    return true;
}
