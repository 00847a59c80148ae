#include "config/named_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/file.h"

char *named_file_load(const char *path, char **text)
{
    size_t length = 0;
    char *bytes = file_read(path, &length);
    if (!bytes)
        return xasprintf("cannot be read: %s (a relative path starts at the configuration file's "
                         "directory)",
                         strerror(errno));
    bool is_text = !memchr(bytes, '\0', length);
    while (length && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    if (is_text)
        *text = allocated(strndup(bytes, length));
    free(bytes);
    return is_text ? NULL : xstrdup("holds a NUL byte, so it is not a text file");
}

struct named_file named_file_read(const struct section *section, const char *setting,
                                  const char *path)
{
    struct named_file file = {section, setting, NULL};
    if (path)
        named_file_accept(&file, named_file_load(path, &file.text));
    return file;
}

bool named_file_accept(const struct named_file *file, char *problem)
{
    if (!problem)
        return true;
    section_error(file->section, file->setting, "%s %s", file->setting, problem);
    free(problem);
    return false;
}

void named_files_identify(SSL_CTX *context, const struct named_file *cert,
                          const struct named_file *key)
{
    if (cert->text && key->text &&
        named_file_accept(cert, tls_context_use_chain(context, cert->text)))
        named_file_accept(key, tls_context_use_key(context, key->text));
}

void named_files_check_pair(const struct section *section, const char *cert, const char *key)
{
    const char *given = cert ? "tls_cert" : "tls_key";
    if (!cert != !key && !section->flawed)
        section_error(section, given, "%s needs %s: set both, or neither", given,
                      cert ? "tls_key" : "tls_cert");
}
