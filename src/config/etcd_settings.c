#include "config/etcd_settings.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/etcd_files.h"
#include "config/values.h"

/* Whether the URL has this part, and it is not `usual`. */
static bool url_has(CURLU *url, CURLUPart which, const char *usual)
{
    char *part = NULL;
    bool has = curl_url_get(url, which, &part, 0) == CURLUE_OK && strcmp(part, usual) != 0;
    curl_free(part);
    return has;
}

static const char *url_parse(CURLU *url, const char *text)
{
    if (strchr(text, '@'))
        return "a URL must not hold a user or password: put them in a file, and set etcd_auth_file";
    if (strpbrk(text, "," BLANKS))
        return "a line takes one URL: repeat the setting for each endpoint";
    if (!strstr(text, "://"))
        return "a URL starts with http:// or https://";
    CURLUcode code = curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME);
    if (code != CURLUE_OK)
        return curl_url_strerror(code);
    if (url_has(url, CURLUPART_SCHEME, "http") && url_has(url, CURLUPART_SCHEME, "https"))
        return "a URL starts with http:// or https://";
    if (url_has(url, CURLUPART_PATH, "/") || strpbrk(text, "?#"))
        return "nothing may follow the URL's host and port";
    return NULL;
}

static void add_endpoint(struct draft *draft, CURLU *url)
{
    struct config *config = draft->config;
    char *text = NULL;
    curl_url_get(url, CURLUPART_URL, &text, 0);
    char *endpoint = xstrdup(allocated(text));
    curl_free(text);
    endpoint[strlen(endpoint) - 1] = '\0'; /* the path, which is a slash */

    for (size_t i = 0; i < config->etcd_count; i++)
        if (strcmp(config->etcd[i], endpoint) == 0)
            draft_error(draft, "etcd: %s is already listed: remove one", endpoint);
    config->etcd = xreallocarray(config->etcd, config->etcd_count + 1, sizeof *config->etcd);
    config->etcd[config->etcd_count++] = endpoint;
}

/* A bad URL may hold a password, so no message quotes one. */
void etcd_settings_add_url(struct draft *draft, const char *text)
{
    CURLU *url = allocated(curl_url());
    const char *problem = url_parse(url, text);
    if (problem)
        draft_error(draft, "etcd: %s (write it as http://10.0.0.1:2379)", problem);
    else
        add_endpoint(draft, url);
    curl_url_cleanup(url);
}

static void warn_if_set(struct draft *draft, const char *name, bool set, const char *need)
{
    if (set)
        section_warning(&draft->proxy, name,
                        "%s has no effect without %s: add one, or remove this line", name, need);
}

static void warn_about_tls(struct draft *draft, const char *need)
{
    warn_if_set(draft, "etcd_ca", draft->config->etcd_ca, need);
    warn_if_set(draft, "etcd_cert", draft->config->etcd_cert, need);
    warn_if_set(draft, "etcd_key", draft->config->etcd_key, need);
}

static bool uses_tls(const struct config *config)
{
    for (size_t i = 0; i < config->etcd_count; i++)
        if (strncmp(config->etcd[i], "https:", strlen("https:")) == 0)
            return true;
    return false;
}

static void validate_files(struct draft *draft)
{
    const struct config *config = draft->config;
    const char *setting = config->etcd_cert ? "etcd_cert" : "etcd_key";
    if (!config->etcd_cert != !config->etcd_key)
        section_error(&draft->proxy, setting, "%s needs %s: set both, or neither", setting,
                      config->etcd_cert ? "etcd_key" : "etcd_cert");

    struct etcd_files files;
    char *problem = etcd_files_read(&files, config, &setting);
    if (problem)
        section_error(&draft->proxy, setting, "%s", problem);
    free(problem);
    etcd_files_free(&files);
}

void etcd_settings_validate(struct draft *draft)
{
    const struct config *config = draft->config;
    const struct section *proxy = &draft->proxy;
    if (strchr(config->group, '/'))
        section_error(proxy, "group",
                      "group: \"%s\" holds a /, so its keys in etcd would lie among another "
                      "group's",
                      config->group);
    if (config->etcd_count) {
        validate_files(draft);
        if (!uses_tls(config) && !proxy->flawed)
            warn_about_tls(draft, "an https:// URL in etcd");
    } else if (!proxy->flawed) {
        const char *need = "an etcd line";
        warn_if_set(draft, "etcd_auth_file", config->etcd_auth_file, need);
        warn_about_tls(draft, need);
    }
}
