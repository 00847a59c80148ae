/* Reads what guards the proxy's own ports: the certificate, the users and the admin token. */
#pragma once

#include "config/draft.h"

void port_guards_load(struct draft *draft);
