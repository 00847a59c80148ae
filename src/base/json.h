/* Shorthands for the fields of a JSON object. One that is absent reads as 0, NULL or false. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/alloc.h"

static inline double number_in(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static inline json_int_t integer_in(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static inline bool flag_in(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

static inline const char *text_in(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

/* The same, but never NULL. */
static inline const char *words_in(const json_t *object, const char *name)
{
    return text_in(object, name) ? text_in(object, name) : "";
}

/* Takes over `value`. */
static inline void put(json_t *object, const char *name, json_t *value)
{
    json_object_set_new(object, name, value);
}

static inline void put_count(json_t *object, const char *name, uint64_t count)
{
    put(object, name, json_integer((json_int_t)count));
}

/* Takes over `json`, and returns its compact text for the caller to free. */
static inline char *json_to_text(json_t *json)
{
    char *text = allocated(json_dumps(allocated(json), JSON_COMPACT));
    json_decref(json);
    return text;
}

/* A loop over an array, which declares `element`. */
#define FOR_EACH_ELEMENT(element, array)                                                     \
    for (size_t element##_index = 0, element##_once = 1; element##_once; element##_once = 0) \
        for (json_t * (element); ((element) = json_array_get(array, element##_index));       \
             element##_index++)
