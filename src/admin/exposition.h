/* Prometheus's text format. Samples may come in any order; those of one metric leave together. */
#pragma once

#include <event2/buffer.h>

#include "stats/counters.h"

/*
 * `name` is without `mcring_`, and ends in `_total` for a counter. Only the `help` of a metric's
 * first sample is used.
 */
struct sample {
    const char *name;
    double value;
    const char *help;
};

/* Starts zeroed. */
struct exposition {
    struct family *families;
    size_t count;
    char *labels; /* of the samples that are added next, as in `a="b",c="d"`; or NULL */
};

/* Sets the labels. Takes names and UTF-8 values in turn, up to a name that is NULL. */
void exposition_label(struct exposition *out, const char *name, ...);

void exposition_add(struct exposition *out, const struct sample *samples, size_t count);
void exposition_add_one(struct exposition *out, const char *name, double value, const char *help);

/* Microseconds become seconds if the name ends in `_seconds`. */
void exposition_add_histogram(struct exposition *out, const char *name,
                              const struct histogram *histogram, const char *help);

/* Appends the text to `output`, and frees the rest. */
void exposition_finish(struct exposition *out, struct evbuffer *output);
