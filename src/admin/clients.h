/* GET /clients */
#pragma once

#include "admin/daemon_status.h"
#include "admin/gate.h"

/* Answers once the workers have listed their clients. */
void clients_serve(struct gate *gate, struct evhttp_request *request,
                   const struct daemon_status *status);

/* Answers those that wait at this gate with what is known by now. Call it before evhttp_free(). */
void clients_answer_now(const struct gate *gate);
