#include "config/validate.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "config/named_file.h"

enum { TOKEN_MAX = 1024 };

static const struct listener_config *first_tls_listener(const struct config *config)
{
    for (size_t i = 0; i < config->listen_count; i++)
        if (config->listen[i].tls)
            return &config->listen[i];
    return NULL;
}

static void check_needs(struct draft *draft, const struct listener_config *clients,
                        const struct listener_config *any)
{
    const struct config *config = draft->config;
    const struct section *proxy = &draft->proxy;
    if (proxy->flawed)
        return;
    named_files_check_pair(proxy, config->tls_cert, config->tls_key);
    if (any && !config->tls_cert && !config->tls_key)
        report_error(proxy->source, any->line, "tls=yes needs tls_cert and tls_key under [proxy]");
    if (!any && config->tls_cert)
        section_warning(proxy, "tls_cert",
                        "tls_cert has no effect, so nothing is encrypted: add tls=yes to a listen "
                        "or admin line");
    if (!clients && config->tls_client_ca)
        section_warning(proxy, "tls_client_ca",
                        "tls_client_ca has no effect, so no client is checked: add tls=yes to a "
                        "listen line");
}

/* Files that no port uses yet are checked too. The admin port asks for no certificate. */
static void load_tls(struct draft *draft, bool for_admin)
{
    struct config *config = draft->config;
    struct named_file cert = named_file_read(&draft->proxy, "tls_cert", config->tls_cert);
    struct named_file key = named_file_read(&draft->proxy, "tls_key", config->tls_key);
    struct named_file authorities =
        named_file_read(&draft->proxy, "tls_client_ca", config->tls_client_ca);
    config->client_tls = tls_context_new(TLS_ACCEPTS);
    named_files_identify(config->client_tls, &cert, &key);
    if (authorities.text)
        named_file_accept(&authorities, tls_context_trust(config->client_tls, authorities.text));
    if (for_admin && draft->source.error_count == 0) {
        config->admin_tls = tls_context_new(TLS_ACCEPTS);
        named_files_identify(config->admin_tls, &cert, &key);
    }
    free(cert.text);
    free(key.text);
    free(authorities.text);
}

static void load_users(struct draft *draft)
{
    struct named_file file = named_file_read(&draft->proxy, "auth_file", draft->config->auth_file);
    if (!file.text)
        return;
    char *problem;
    draft->config->users = users_parse(file.text, &problem);
    named_file_accept(&file, problem);
    free(file.text);
}

static void load_token(struct draft *draft)
{
    struct named_file file =
        named_file_read(&draft->proxy, "admin_token_file", draft->config->admin_token_file);
    draft->config->admin_token = file.text;
    if (!file.text) {
        /* Whoever must log in to read a key must not see it on the admin port instead. */
        draft->config->admin_token = draft->config->auth_file ? xstrdup("") : NULL;
        return;
    }
    size_t length = 0;
    while (isgraph((unsigned char)file.text[length]))
        length++;
    if (length == 0 || length > TOKEN_MAX || file.text[length])
        named_file_accept(&file, xasprintf("must hold one word of up to %d ASCII characters: "
                                           "`openssl rand -hex 32` makes one",
                                           TOKEN_MAX));
}

void port_guards_load(struct draft *draft)
{
    const struct config *config = draft->config;
    const struct listener_config *clients = first_tls_listener(config);
    const struct listener_config *admin =
        config->admin && config->admin->tls ? config->admin : NULL;
    check_needs(draft, clients, clients ? clients : admin);
    if (config->tls_cert || config->tls_key || config->tls_client_ca)
        load_tls(draft, admin);
    load_users(draft);
    load_token(draft);
}
