/* The commands that go to every server: flush_all and stats. */
#pragma once

#include "route/request.h"

void broadcast_start(struct request *request);
