/* What the files for etcd hold: certificates, a key and a login. */
#pragma once

#include "config/config.h"

/* Each is NULL when its setting is off. */
struct etcd_files {
    char *ca; /* these three are PEM */
    char *cert;
    char *key;
    char *user; /* these two are UTF-8, and not empty */
    char *password;
};

/*
 * Returns NULL, or a sentence for the caller to free that quotes neither a path nor a file. Then
 * `files` is empty, and `setting`, unless it is NULL, names the one at fault.
 */
char *etcd_files_read(struct etcd_files *files, const struct config *config, const char **setting);
void etcd_files_free(struct etcd_files *files);
