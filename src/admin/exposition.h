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

struct exposition;

struct exposition *exposition_new(void);

/* `labels` reads `a="b",c="d"`, or is empty. */
void exposition_add(struct exposition *exposition, const char *labels, const struct sample *samples,
                    size_t count);

/* Microseconds become seconds if the name ends in `_seconds`. */
void exposition_add_histogram(struct exposition *exposition, const char *labels, const char *name,
                              const struct histogram *histogram, const char *help);

/* Appends the text to `output`, and frees the exposition. */
void exposition_finish(struct exposition *exposition, struct evbuffer *output);

/* Takes names and UTF-8 values in turn, and then NULL. The caller frees the result. */
char *exposition_labels(const char *name, ...) __attribute__((sentinel));
