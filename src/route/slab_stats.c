#include "route/slab_stats.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { COLUMNS_MAX = 64, NAME_SIZE = 32 };

/* One figure, in every class. */
struct column {
    char name[NAME_SIZE];
    bool takes_largest; /* rather than the sum */
    uint64_t classes;   /* a bit for each that has it */
    uint64_t values[SLAB_CLASSES];
};

struct slab_stats {
    bool of_items;
    uint64_t classes;
    uint64_t total_malloced;
    size_t column_count;
    size_t last_column;
    struct column columns[COLUMNS_MAX];
};

/* `STAT [items:]CLASS:NAME VALUE`, or with class 0 `STAT NAME VALUE`. */
struct line {
    uint64_t slab_class;
    struct span name;
    uint64_t value;
};

static bool parse_line(struct line *line, struct span text)
{
    span_next_word(&text); /* STAT */
    struct span name = span_next_word(&text);
    if (span_starts_with(name, "items:"))
        name = span_after(name, strlen("items:"));
    *line = (struct line){.name = name};
    struct span digits;
    if (span_cut(&line->name, ':', &digits) && !text_to_u64(digits, &line->slab_class))
        return false;
    return line->slab_class < SLAB_CLASSES && text_to_u64(span_next_word(&text), &line->value);
}

/* Takes lines off `rest` up to the next that holds a number. */
static bool take_line(struct line *line, struct span *rest)
{
    for (struct span text; span_next_line(rest, &text);)
        if (parse_line(line, text))
            return true;
    return false;
}

uint64_t slab_stats_count_items(const struct block *reply, uint64_t classes)
{
    bool has_classes = false;
    uint64_t count = 0;
    struct span rest = block_span(reply);
    for (struct line line; take_line(&line, &rest);) {
        if (!span_is(line.name, "used_chunks"))
            continue;
        has_classes = true;
        count += classes >> line.slab_class & 1 ? line.value : 0;
    }
    return has_classes ? count : 1;
}

struct slab_stats *slab_stats_new(bool of_items)
{
    struct slab_stats *stats = xcalloc(1, sizeof *stats);
    stats->of_items = of_items;
    return stats;
}

/* NULL when there is no room for another. Names come in the same order for every class. */
static struct column *column_named(struct slab_stats *stats, struct span name)
{
    for (size_t tried = 0; tried < stats->column_count; tried++) {
        stats->last_column = (stats->last_column + 1) % stats->column_count;
        if (span_is(name, stats->columns[stats->last_column].name))
            return &stats->columns[stats->last_column];
    }
    if (stats->column_count == COLUMNS_MAX || name.length >= NAME_SIZE)
        return NULL;
    struct column *column = &stats->columns[stats->column_count++];
    memcpy(column->name, name.start, name.length);
    column->takes_largest = span_starts_with(name, "age") || span_is(name, "evicted_time") ||
                            span_is(name, "chunk_size") || span_is(name, "chunks_per_page");
    return column;
}

void slab_stats_add(struct slab_stats *stats, const struct block *reply)
{
    struct span rest = block_span(reply);
    for (struct line line; take_line(&line, &rest);) {
        if (span_is(line.name, "total_malloced"))
            stats->total_malloced += line.value;
        struct column *column = line.slab_class ? column_named(stats, line.name) : NULL;
        if (!column)
            continue;
        uint64_t *value = &column->values[line.slab_class];
        *value = column->takes_largest ? MAX(*value, line.value) : *value + line.value;
        column->classes |= UINT64_C(1) << line.slab_class;
        stats->classes |= column->classes;
    }
}

char *slab_stats_text(const struct slab_stats *stats, bool partial)
{
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    const struct column *end = stats->columns + stats->column_count;
    for (unsigned slab_class = 1; slab_class < SLAB_CLASSES; slab_class++)
        for (const struct column *column = stats->columns; column < end; column++)
            if (column->classes >> slab_class & 1)
                fprintf(out, "STAT %s%u:%s %" PRIu64 "\r\n", stats->of_items ? "items:" : "",
                        slab_class, column->name, column->values[slab_class]);
    /* A tool that lists keys class by class must come to ask for one, and so learn of the gap. */
    if (partial && stats->classes == 0)
        fputs(stats->of_items ? "STAT items:1:number 0\r\n" : "STAT 1:used_chunks 0\r\n", out);
    if (!stats->of_items)
        fprintf(out, "STAT active_slabs %d\r\nSTAT total_malloced %" PRIu64 "\r\n",
                __builtin_popcountll(stats->classes), stats->total_malloced);
    fputs("END\r\n", out);
    fclose(out);
    return allocated(text);
}
