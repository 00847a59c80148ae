#include "config/validate.h"

#include <strings.h>
#include <sys/stat.h>

static bool is_local(const struct address *address)
{
    struct endpoint endpoint;
    return !address->port || strcasecmp(address->host, "localhost") == 0 ||
           (address_to_endpoint(address, &endpoint) && endpoint_is_loopback(&endpoint));
}

static void warn_of_ports(struct draft *draft)
{
    const struct config *config = draft->config;
    for (size_t i = 0; i < config->listen_count && !config->auth_file; i++) {
        const struct listener_config *listener = &config->listen[i];
        if (!is_local(&listener->address) && !(listener->tls && config->tls_client_ca))
            report_warning(&draft->source, listener->line,
                           "anyone who reaches %s can read and change every item: set auth_file, "
                           "or tls=yes and tls_client_ca",
                           listener->address.text);
    }
}

/* A group may read it: that is how a service's user is usually let in. */
static bool is_public(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && status.st_mode & S_IROTH;
}

static void warn_of_file(const struct section *section, const char *setting, const char *path)
{
    if (is_public(path))
        section_warning(section, setting,
                        "%s holds a secret, and other users can read it: chmod o-r that file",
                        setting);
}

void exposure_warn(struct draft *draft)
{
    const struct config *config = draft->config;
    warn_of_ports(draft);
    warn_of_file(&draft->proxy, "tls_key", config->tls_key);
    warn_of_file(&draft->proxy, "auth_file", config->auth_file);
    warn_of_file(&draft->proxy, "admin_token_file", config->admin_token_file);
    warn_of_file(&draft->proxy, "etcd_key", config->etcd_key);
    warn_of_file(&draft->proxy, "etcd_auth_file", config->etcd_auth_file);
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct pool_config *pool = &config->pools[i];
        warn_of_file(&draft->pools[i], "tls_key", pool->tls_key);
        warn_of_file(&draft->pools[i], "auth_file", pool->auth_file);
        warn_of_file(&draft->pools[i], "hash_key_file", pool->hash_key_file);
        if (section_has(&draft->pools[i], "hash_key") && is_public(draft->source.path))
            section_warning(&draft->pools[i], "hash_key",
                            "hash_key is a secret, and other users can read this file: chmod o-r "
                            "it, or use hash_key_file");
    }
}
