#include "config/etcd_files.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/named_file.h"
#include "config/values.h"

/* Each returns NULL, or what is wrong with a file's text. */

static const char *check_certificate(const char *text)
{
    return strstr(text, "CERTIFICATE-----") ? NULL : "holds no certificate in PEM form";
}

/* OpenSSL would ask for a passphrase on the terminal, and wait. */
static const char *check_key(const char *text)
{
    if (!strstr(text, "PRIVATE KEY-----"))
        return "holds no private key in PEM form";
    if (strstr(text, "BEGIN ENCRYPTED") || strstr(text, ",ENCRYPTED"))
        return "has a passphrase: `openssl pkey` writes a copy without one";
    return NULL;
}

static const char *check_login(const char *text)
{
    const char *colon = strchr(text, ':');
    bool valid = colon && colon > text && colon[1] && !strpbrk(text, "\r\n") && value_is_utf8(text);
    return valid ? NULL : "must hold one line, user:password, in UTF-8";
}

char *etcd_files_read(struct etcd_files *files, const struct config *config, const char **setting)
{
    *files = (struct etcd_files){0};
    const struct {
        const char *setting;
        const char *path;
        const char *(*check)(const char *text);
        char **text;
    } parts[] = {
        {"etcd_ca", config->etcd_ca, check_certificate, &files->ca},
        {"etcd_cert", config->etcd_cert, check_certificate, &files->cert},
        {"etcd_key", config->etcd_key, check_key, &files->key},
        {"etcd_auth_file", config->etcd_auth_file, check_login, &files->user},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(parts); i++) {
        if (!parts[i].path)
            continue;
        char *unread = named_file_load(parts[i].path, parts[i].text);
        const char *fault = unread ? unread : parts[i].check(*parts[i].text);
        if (fault) {
            char *problem = xasprintf("%s %s", parts[i].setting, fault);
            free(unread);
            if (setting)
                *setting = parts[i].setting;
            etcd_files_free(files);
            return problem;
        }
    }
    if (files->user) {
        char *password = files->user;
        strsep(&password, ":");
        files->password = xstrdup(password);
    }
    return NULL;
}

void etcd_files_free(struct etcd_files *files)
{
    free(files->ca);
    free(files->cert);
    free(files->key);
    free(files->user);
    free(files->password);
    *files = (struct etcd_files){0};
}
