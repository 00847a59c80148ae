/* The meta commands of a model memcached. */
#pragma once

#include "exchange.h"

void run_meta_get(const struct exchange *exchange);
void run_meta_set(const struct exchange *exchange);
void run_meta_delete(const struct exchange *exchange);
void run_meta_arithmetic(const struct exchange *exchange);
void run_meta_debug(const struct exchange *exchange);
void run_meta_nothing(const struct exchange *exchange);
