/* The small text files that settings name: certificates, keys, logins and tokens. */
#pragma once

#include "config/draft.h"

/* One of them, and where its faults are reported. No report quotes its path or its text. */
struct named_file {
    const struct section *section;
    const char *setting;
    char *text; /* without the line ends that close it; NULL if it is off or cannot be read */
};

/* Sets `*text`, or returns a phrase that says why it cannot. The caller frees either. */
char *named_file_load(const char *path, char **text);

/* The same, but it reports the fault. `path` may be NULL. The caller frees `text`. */
struct named_file named_file_read(const struct section *section, const char *setting,
                                  const char *path);

/* Reports and frees `problem`, a phrase about the file, unless it is NULL. True if it is. */
bool named_file_accept(const struct named_file *file, char *problem);

/* Gives `context` the certificate and the key, if both have been read. */
void named_files_identify(SSL_CTX *context, const struct named_file *cert,
                          const struct named_file *key);

/* Reports a section that has only one of tls_cert and tls_key. */
void named_files_check_pair(const struct section *section, const char *cert, const char *key);
