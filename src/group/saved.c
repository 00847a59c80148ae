#include "group/saved.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"

static char *path_in(const char *folder)
{
    return xasprintf("%s/group.json", folder);
}

void saved_store(const char *folder, const char *group, const struct agreement *agreement)
{
    char *path = path_in(folder);
    char *draft = xasprintf("%s.new", path);
    json_t *json = agreement_write(agreement);
    json_object_set_new(json, "group", json_string(group));
    if (json_dump_file(json, draft, JSON_COMPACT) != 0 || rename(draft, path) != 0) {
        log_limited("cannot write %s, so a start without etcd would go by the file: %s", path,
                    strerror(errno));
        unlink(path);
        unlink(draft);
    }
    json_decref(json);
    free(draft);
    free(path);
}

bool saved_load(const char *folder, const char *group, struct agreement *agreement)
{
    char *path = path_in(folder);
    bool found = false;
    if (access(path, F_OK) == 0) {
        json_t *json = json_load_file(path, JSON_REJECT_DUPLICATES, NULL);
        const char *owner = json_string_value(json_object_get(json, "group"));
        char *fault = owner && strcmp(owner, group) != 0 ? xstrdup("it is another group's")
                                                         : agreement_read(agreement, json);
        if (fault)
            log_warning("cannot use %s: %s", path, fault);
        found = !fault;
        free(fault);
        json_decref(json);
    }
    free(path);
    return found;
}
