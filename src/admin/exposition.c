#include "admin/exposition.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"

struct family {
    const char *name;
    struct evbuffer *text;
};

struct exposition {
    struct family *families;
    size_t count;
};

struct exposition *exposition_new(void)
{
    return xcalloc(1, sizeof(struct exposition));
}

static struct evbuffer *family_text(struct exposition *exposition, const char *name,
                                    const char *type, const char *help)
{
    for (size_t i = 0; i < exposition->count; i++)
        if (strcmp(exposition->families[i].name, name) == 0)
            return exposition->families[i].text;

    struct evbuffer *text = allocated(evbuffer_new());
    evbuffer_add_printf(text, "# HELP mcring_%s %s\n# TYPE mcring_%s %s\n", name, help, name, type);
    exposition->families =
        xreallocarray(exposition->families, exposition->count + 1, sizeof(struct family));
    exposition->families[exposition->count++] = (struct family){name, text};
    return text;
}

static void write_sample(struct evbuffer *text, const char *name, const char *suffix,
                         const char *labels, double value)
{
    evbuffer_add_printf(text, *labels ? "mcring_%s%s{%s} " : "mcring_%s%s%s ", name, suffix,
                        labels);
    if (isinf(value))
        evbuffer_add_printf(text, "+Inf\n");
    else
        evbuffer_add_printf(text, "%.15g\n", value);
}

void exposition_add(struct exposition *exposition, const char *labels, const struct sample *samples,
                    size_t count)
{
    for (const struct sample *sample = samples; sample < samples + count; sample++) {
        const char *suffix = strrchr(sample->name, '_');
        const char *type = suffix && strcmp(suffix, "_total") == 0 ? "counter" : "gauge";
        struct evbuffer *text = family_text(exposition, sample->name, type, sample->help);
        write_sample(text, sample->name, "", labels, sample->value);
    }
}

void exposition_add_histogram(struct exposition *exposition, const char *labels, const char *name,
                              const struct histogram *histogram, const char *help)
{
    struct evbuffer *text = family_text(exposition, name, "histogram", help);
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

void exposition_finish(struct exposition *exposition, struct evbuffer *output)
{
    for (size_t i = 0; i < exposition->count; i++) {
        evbuffer_add_buffer(output, exposition->families[i].text);
        evbuffer_free(exposition->families[i].text);
    }
    free(exposition->families);
    free(exposition);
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

char *exposition_labels(const char *name, ...)
{
    char *labels = NULL;
    size_t length = 0;
    FILE *stream = allocated(open_memstream(&labels, &length));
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
    return allocated(labels);
}
