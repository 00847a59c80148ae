#include "admin/query.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

char *query_value(struct evhttp_request *request, const char *name, size_t *length)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    char *copy = xstrdup(query ? query : "");
    char *value = NULL;
    for (char *rest = copy; rest && !value;) {
        char *parameter = strsep(&rest, "&");
        if (strcmp(strsep(&parameter, "="), name) == 0)
            value = allocated(evhttp_uridecode(parameter ? parameter : "", false, length));
    }
    free(copy);
    return value;
}
