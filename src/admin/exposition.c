#include "admin/exposition.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"

struct family {
    const char *name;
    struct evbuffer *text;
};

static struct evbuffer *family_text(struct exposition *out, const char *name, const char *type,
                                    const char *help)
{
    for (size_t i = 0; i < out->count; i++)
        if (strcmp(out->families[i].name, name) == 0)
            return out->families[i].text;

    struct evbuffer *text = allocated(evbuffer_new());
    evbuffer_add_printf(text, "# HELP mcring_%s %s\n# TYPE mcring_%s %s\n", name, help, name, type);
    out->families = xreallocarray(out->families, out->count + 1, sizeof(struct family));
    out->families[out->count++] = (struct family){name, text};
    return text;
}

static void write_sample(struct evbuffer *text, const char *name, const char *suffix,
                         const char *labels, double value)
{
    evbuffer_add_printf(text, *labels ? "mcring_%s%s{%s} %.15g\n" : "mcring_%s%s%s %.15g\n", name,
                        suffix, labels, value);
}

void exposition_add_one(struct exposition *out, const char *name, double value, const char *help)
{
    const char *suffix = strrchr(name, '_');
    const char *type = suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge";
    write_sample(family_text(out, name, type, help), name, "", out->labels ? out->labels : "",
                 value);
}

void exposition_add(struct exposition *out, const struct sample *samples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        exposition_add_one(out, samples[i].name, samples[i].value, samples[i].help);
}

void exposition_add_histogram(struct exposition *out, const char *name,
                              const struct histogram *histogram, const char *help)
{
    const char *labels = out->labels ? out->labels : "";
    struct evbuffer *text = family_text(out, name, "histogram", help);
    double unit = strcmp(strrchr(name, '_'), "_seconds") == 0 ? SECOND : 1;
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char bound[32] = "+Inf";
        if (i + 1 < HISTOGRAM_BUCKETS)
            snprintf(bound, sizeof bound, "%.15g", (double)histogram_bound(i) / unit);
        char *bucket = xasprintf("%s%sle=\"%s\"", labels, *labels ? "," : "", bound);
        count += histogram->buckets[i];
        write_sample(text, name, "_bucket", bucket, (double)count);
        free(bucket);
    }
    write_sample(text, name, "_sum", labels, (double)histogram->sum / unit);
    write_sample(text, name, "_count", labels, (double)count);
}

void exposition_finish(struct exposition *out, struct evbuffer *output)
{
    for (size_t i = 0; i < out->count; i++) {
        evbuffer_add_buffer(output, out->families[i].text);
        evbuffer_free(out->families[i].text);
    }
    free(out->families);
    free(out->labels);
}

static void write_label(FILE *stream, const char *name, const char *value)
{
    fprintf(stream, "%s=\"", name);
    for (const char *byte = value; *byte; byte++) {
        if (strchr("\\\"\n", *byte))
            fputc('\\', stream);
        fputc(*byte == '\n' ? 'n' : *byte, stream);
    }
    fputc('"', stream);
}

void exposition_label(struct exposition *out, const char *name, ...)
{
    size_t length;
    free(out->labels);
    FILE *stream = allocated(open_memstream(&out->labels, &length));
    va_list arguments;
    va_start(arguments, name);
    while (name) {
        write_label(stream, name, va_arg(arguments, const char *));
        name = va_arg(arguments, const char *);
        if (name)
            fputc(',', stream);
    }
    va_end(arguments);
    fclose(stream);
}
