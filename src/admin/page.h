/* The status page, which the build makes of the files in status/. */
#pragma once

#include <event2/http.h>

#include "admin/daemon_status.h"

/* GET / */
void page_serve(struct evhttp_request *request, const struct daemon_status *status);
